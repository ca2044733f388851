"""The MCP tools of each resource."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from .accounts import Principal
from .database import Database, attach, file_url
from .errors import ApiError, Json
from .table import PAGE_SIZE, Collection, ListQuery

STRING = {"type": "string"}
FILLED = {"type": "string", "minLength": 1}
OBJECT = {"type": "object", "propertyNames": STRING, "additionalProperties": {}}
ID = {"id": FILLED}
PAGING = {
    "page": {"type": "integer", "minimum": 1, "maximum": 2**53 - 1},
    "perPage": {"type": "integer", "minimum": 1, "maximum": 200},
}

Run = Callable[[Principal, Json], object]


@dataclass(frozen=True)
class McpTool:
    name: str
    title: str
    run: Run
    required: Json
    optional: Json

    def input_schema(self) -> Json:
        schema: Json = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
        schema["properties"] = self.required | self.optional
        return schema | ({"required": list(self.required)} if self.required else {})

    def listed(self) -> Json:
        texts = {"name": self.name, "title": self.title, "description": self.title}
        return texts | {"inputSchema": self.input_schema(), "execution": {"taskSupport": "forbidden"}}


def _listing(args: Json) -> ListQuery:
    return ListQuery(
        filter=args.get("filter", {}),
        page=int(args.get("page", 1)),
        per_page=int(args.get("perPage", PAGE_SIZE)),
        sort=args.get("sort"),
        text=args.get("q"),
        include_deleted=args.get("includeDeleted", False),
    )


class ResourceTools:
    def __init__(self, database: Database, table: Collection) -> None:
        self._database = database
        self._table = table
        self._schema = table.schema

    def __iter__(self) -> Iterator[McpTool]:
        yield from self._record_tools()
        name = self._schema.name
        for relation, details in self._schema.relations.items():
            verb = "list" if details["kind"] == "hasMany" else "get"
            run: Run = partial(self._related, relation)
            yield McpTool(f"{verb}_{name}_{relation}", f"{verb.title()} {name}.{relation}", run, ID, {})
        for file in self._schema.files:
            upload = ID | dict.fromkeys(("base64", "filename", "mimeType"), FILLED)
            yield McpTool(f"upload_{name}_{file}", f"Upload {name}.{file}", partial(self._upload, file), upload, {})
            yield McpTool(f"fetch_{name}_{file}", f"Fetch URL for {name}.{file}", partial(self._fetch, file), ID, {})
            yield McpTool(f"delete_{name}_{file}", f"Delete {name}.{file}", partial(self._detach, file), ID, {})
        for aggregation in self._schema.described.get("aggregations", ()):
            run = partial(self._aggregate, aggregation["name"])
            yield McpTool(f"aggregate_{name}_{aggregation['name']}", aggregation["description"], run, {}, {})

    def _record_tools(self) -> Iterator[McpTool]:
        name, features, table = self._schema.name, self._schema.features, self._table
        relations = {"type": "string", "enum": list(self._schema.relations) or ["__none__"]}
        include = {"include": {"type": "array", "items": relations}}
        order = PAGING | {"sort": STRING}
        listing = {"filter": OBJECT, **order, "q": STRING, **include, "includeDeleted": {"type": "boolean"}}
        record = {"record": OBJECT}
        yield McpTool(f"list_{name}", f"List {name}", self._list, {}, listing)
        yield McpTool(f"get_{name}", f"Get {name} by id", self._get, ID, include)
        yield McpTool(f"create_{name}", f"Create {name}", self._create, record, {"idempotencyKey": FILLED})
        yield McpTool(f"update_{name}", f"Update {name} by id", self._update, ID | record, {})
        yield McpTool(f"delete_{name}", f"Delete {name} by id", lambda who, args: table.delete(who, args["id"]), ID, {})
        if features["softDelete"]:
            yield McpTool(
                f"restore_{name}", f"Restore {name}", lambda who, args: table.restore(who, args["id"]), ID, {}
            )
        if features["audit"]:
            yield McpTool(f"history_{name}", f"Changes to one {name}", self._history, ID, PAGING)
        if features.get("search"):
            yield McpTool(f"search_{name}", f"Search {name}", self._search, {"q": FILLED}, order)

    def _list(self, caller: Principal, args: Json) -> Json:
        return self._database.page(self._table, caller, _listing(args), self._schema.included(args.get("include", [])))

    def _search(self, caller: Principal, args: Json) -> Json:
        return self._list(caller, {"sort": "score"} | args)

    def _get(self, caller: Principal, args: Json) -> Json:
        return self._database.show(
            self._table, caller, self._table.find(caller, args["id"]), self._schema.included(args.get("include", []))
        )

    def _create(self, caller: Principal, args: Json) -> Json:
        return self._database.create(self._table, caller, args["record"], args.get("idempotencyKey"))

    def _update(self, caller: Principal, args: Json) -> Json:
        return self._database.show(self._table, caller, self._table.update(caller, args["id"], args["record"]))

    def _history(self, caller: Principal, args: Json) -> Json:
        return _listing(args).envelope(self._table.history(caller, args["id"]))

    def _related(self, relation: str, caller: Principal, args: Json) -> object:
        return self._database.related(self._table, caller, self._table.find(caller, args["id"]), relation)

    def _upload(self, file: str, caller: Principal, args: Json) -> Json:
        size = len(args["base64"].rstrip("=")) * 3 // 4
        return attach(self._table, caller, args["id"], file, args["filename"], args["mimeType"], size)

    def _fetch(self, file: str, caller: Principal, args: Json) -> Json:
        meta = self._table.find(caller, args["id"]).get(file)
        if not meta:
            raise ApiError("NOT_FOUND", f"{self._schema.name}.{file} not found")
        return {"url": file_url(meta), "meta": meta}

    def _detach(self, file: str, caller: Principal, args: Json) -> Json:
        row = self._table.find(caller, args["id"], "write")
        if not row.get(file):
            return {"acknowledged": True, "alreadyEmpty": True}
        self._table.write(caller, "update", row, {file: None})
        return {"acknowledged": True}

    def _aggregate(self, name: str, caller: Principal, _: Json) -> list[Json]:
        return self._schema.rules.aggregations[name](self._table.select(caller, {"userId": caller.id}))
