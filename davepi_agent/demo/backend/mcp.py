"""`POST /mcp`: stateless JSON-RPC, answered as server-sent events."""

import json
from typing import Any

import orjson
from aiohttp import web
from jsonschema import Draft7Validator, ValidationError

from .accounts import Principal
from .errors import ApiError, Json, PlainError
from .tools import McpTool

VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", "2024-10-07")


def respond(request: web.Request, body: object, caller: Principal, tools: dict[str, McpTool]) -> web.Response:
    messages: list[Any] = body if isinstance(body, list) else [body]
    if refusal := _refusal(request, messages):
        status, code, message = refusal
        error = {"jsonrpc": "2.0", "error": {"code": code, "message": message}, "id": None}
        return web.Response(status=status, body=orjson.dumps(error), content_type="application/json")
    replies = [_reply(message, caller, tools) for message in messages if "id" in message and "method" in message]
    if not replies:
        return web.Response(status=202, headers={"Content-Type": "text/plain; charset=UTF-8"})
    # The real backend answers a batch in order of completion, so a client must not rely on order.
    events = b"".join(b"event: message\ndata: %b\n\n" % orjson.dumps(reply) for reply in reversed(replies))
    return web.Response(body=events, content_type="text/event-stream")


def _refusal(request: web.Request, messages: list[Json]) -> tuple[int, int, str] | None:
    accept = request.headers.get("Accept", "")
    if "application/json" not in accept or "text/event-stream" not in accept:
        return 406, -32000, "Not Acceptable: Client must accept both application/json and text/event-stream"
    if request.content_type != "application/json":
        return 415, -32000, "Unsupported Media Type: Content-Type must be application/json"
    if not all(map(_is_json_rpc, messages)):
        return 400, -32700, "Parse error: Invalid JSON-RPC message"
    version = request.headers.get("MCP-Protocol-Version", VERSIONS[0])
    if version not in VERSIONS and all(message.get("method") != "initialize" for message in messages):
        supported = f"(supported versions: {', '.join(VERSIONS)})"
        return 400, -32000, f"Bad Request: Unsupported protocol version: {version} {supported}"
    return None


def _is_json_rpc(message: object) -> bool:
    return isinstance(message, dict) and message.get("jsonrpc") == "2.0" and isinstance(message.get("params", {}), dict)


def _reply(message: Json, caller: Principal, tools: dict[str, McpTool]) -> Json:
    params, reply = message.get("params", {}), {"jsonrpc": "2.0", "id": message["id"]}
    match message["method"]:
        case "initialize":
            version = params.get("protocolVersion")
            result = {
                "protocolVersion": version if version in VERSIONS else VERSIONS[0],
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": {"name": "dAvePi", "version": "1.0.0"},
            }
        case "ping":
            result = {}
        case "tools/list":
            result = {"tools": [tool.listed() for tool in tools.values()]}
        case "tools/call":
            result = _call(tools, str(params.get("name")), params.get("arguments"), caller)
        case _:
            return reply | {"error": {"code": -32601, "message": "Method not found"}}
    return reply | {"result": result}


def _call(tools: dict[str, McpTool], name: str, arguments: object, caller: Principal) -> Json:
    try:
        if name not in tools:
            raise PlainError(f"MCP error -32602: Tool {name} not found")
        value = tools[name].run(caller, _checked(tools[name], arguments))
    except PlainError as error:
        return _content(str(error)) | {"isError": True}
    except ApiError as error:
        recoverable = {"recoverable": True} if error.code in ("VALIDATION", "INVALID_ID") else {}
        return _content(_indented({"error": error.body() | recoverable})) | {"isError": True}
    return _content(_indented(value)) | ({"structuredContent": value} if isinstance(value, dict) else {})


def _checked(tool: McpTool, arguments: object) -> Json:
    """The arguments that the tool declares. Others are ignored."""
    schema = tool.input_schema()
    issues = [_issue(error) for error in Draft7Validator(schema).iter_errors(arguments)]
    if issues or not isinstance(arguments, dict):
        problem = f"Invalid arguments for tool {tool.name}: {json.dumps(issues, indent=2)}"
        raise PlainError(f"MCP error -32602: Input validation error: {problem}")
    return {name: value for name, value in arguments.items() if name in schema["properties"]}


def _issue(error: ValidationError) -> Json:
    path, wanted = list(error.path), error.validator_value
    if error.validator == "maximum":
        issue = {"origin": "number", "code": "too_big", "maximum": wanted, "inclusive": True}
        return issue | {"path": path, "message": f"Too big: expected number to be <={wanted}"}
    if error.instance is None:
        message = f"Invalid input: expected {wanted}, received {'null' if path else 'undefined'}"
        return {"expected": wanted, "code": "invalid_type", "path": path, "message": message}
    return {"code": "invalid_value", "path": path, "message": error.message}


def _content(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}


def _indented(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
