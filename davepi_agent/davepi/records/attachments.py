"""Filling and emptying a record's file field."""

import base64
import binascii
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.core.writes import Change, FieldChange
from davepi_agent.render.cells import heading

from ..client.catalog import Operation, Resource
from ..client.writes import FileBody, Writes
from . import snapshots
from .card_layout import FINAL, subject


@dataclass
class Attachments:
    writes: Writes
    # Finds a file that a person sent, by the name that the model knows it under.
    source: Callable[[TurnContext, str], Awaitable[FileBody]] | None = None

    async def preview(self, operation: Operation, resource: Resource, args: JsonObject, context: TurnContext) -> Change:
        name, field, record_id = operation.resource, resource.stored[operation.member], args["id"]
        found = (await snapshots.read(self.writes.backend, context.caller, name, resource, [record_id])).get(record_id)
        if found is None or found.deleted:
            raise ToolError(f"NOT_FOUND: no {name} has that id.")
        before, after = (found.values.get(field.name) or {}).get("originalName"), None
        if upload := await self._upload(operation, args, context):
            if len(upload.data) > (most := field.file.get("maxBytes", len(upload.data))):
                raise ToolError(f"{field.name} takes at most {most:,} bytes, and this file has {len(upload.data):,}.")
            if (kinds := field.file.get("accept")) and not any(fnmatchcase(upload.media_type, each) for each in kinds):
                raise ToolError(f"{field.name} takes only {', '.join(kinds)}, and this file is {upload.media_type}.")
            after = f"{upload.name} ({upload.media_type}, {len(upload.data):,} bytes)"
        elif not before:
            raise ToolError(f"Nothing to change: {field.name} is empty already.")
        change = FieldChange(field.name, before, after, field.label or heading(field.name))
        title = subject(name, resource, found.values) + FINAL * bool(before)
        return Change("update", title, (change,), (f"id {record_id}",))

    async def call(self, operation: Operation, resource: Resource, args: JsonObject, context: TurnContext) -> Json:
        upload = await self._upload(operation, args, context)
        if self.writes.api == "rest":
            await self.writes.file(context.caller, resource.path, args["id"], operation.member, upload)
        else:
            sent = {"id": args["id"]}
            if upload:
                sent |= {"base64": base64.b64encode(upload.data).decode(), "filename": upload.name}
                sent |= {"mimeType": upload.media_type}
            await self.writes.tool(context.caller, operation.tool.name, sent)
        return {"outcome": "saved"}

    async def _upload(self, operation: Operation, args: JsonObject, context: TurnContext) -> FileBody | None:
        if operation.verb != "upload":
            return None
        if "file" in args and self.source:
            return await self.source(context, args["file"])
        try:
            return FileBody(args["filename"], args["mimeType"], base64.b64decode(args["base64"]))
        except KeyError, binascii.Error:
            raise ToolError("Give the file's base64, filename and mimeType.") from None
