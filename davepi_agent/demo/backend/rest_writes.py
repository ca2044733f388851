"""The write routes for single records under `/api/v1`. Unlike the tools, they run a schema's hooks."""

from aiohttp import web

from .accounts import Principal
from .database import Database, attach
from .errors import ApiError, Json
from .limits import json_body
from .table import Collection


async def write(request: web.Request, caller: Principal, database: Database) -> web.Response:
    if "write" not in caller.scopes:
        raise ApiError("FORBIDDEN", "API key missing required scope: write")
    table = database.tables.get(request.match_info["resource"])
    row_id, member = request.match_info.get("id", ""), request.match_info.get("member")
    if table is None or member not in (None, "restore", *table.schema.files):
        raise web.HTTPNotFound
    if member == "restore":
        table.restore(caller, row_id)
        return web.Response(status=204)
    if member:
        return await _file(request, caller, table, row_id, member)
    if request.method == "DELETE":
        soft = {"softDeleted": True} if table.delete(caller, row_id).get("softDeleted") else {}
        return web.json_response({"acknowledged": True, "deletedCount": 1} | soft)
    body = await json_body(request)
    record: Json = table.schema.rules.before_write(body if isinstance(body, dict) else {})
    if row_id:
        changed = table.find(caller, row_id, "write") != table.update(caller, row_id, record)
        counts = {"modifiedCount": int(changed), "upsertedId": None, "upsertedCount": 0, "matchedCount": 1}
        return web.json_response({"acknowledged": True} | counts)
    created = dict(database.create(table, caller, record, request.headers.get("Idempotency-Key")))
    replay = {"Idempotency-Replay": "true"} if created.pop("_idempotent_replay", False) else {}
    return web.json_response(created, status=201, headers=replay)


async def _file(request: web.Request, caller: Principal, table: Collection, row_id: str, name: str) -> web.Response:
    if request.method == "DELETE":
        table.write(caller, "update", table.find(caller, row_id, "delete"), {name: None})
        return web.Response(status=204)
    limit = table.schema.fields[name].get("file", {}).get("maxBytes", 10 * 2**20)
    sent = (await request.clone(client_max_size=limit + 1000).post()).get("file")
    if not isinstance(sent, web.FileField):
        raise ApiError("VALIDATION", 'multipart field "file" required')
    with sent.file as data:
        meta = attach(table, caller, row_id, name, sent.filename, sent.content_type, len(data.read()))
    return web.json_response(meta, status=201)
