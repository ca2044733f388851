"""What particular Chat Completions servers refuse, in the words that their users have reported."""

import re

from .llm_rules import Refused, require

GEMINI_WORDS = {"type", "description", "properties", "required", "items", "enum", "anyOf"}
GEMINI_WORDS |= {"minimum", "maximum", "minItems", "maxItems"}


def calls_in(body):
    return [made for message in body["messages"] for made in message.get("tool_calls", ())]


def mistral(body):
    if "stream_options" in body:
        detail = [
            {"type": "extra_forbidden", "loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}
        ]
        raise Refused({"detail": detail}, 422)
    for made in calls_in(body):
        ok = re.fullmatch(r"[a-zA-Z0-9]{9}", made["id"])
        require(ok, f"Tool call id was {made['id']} but must be a-z, A-Z, 0-9, with a length of 9.")


def groq(body):
    for message in body["messages"]:
        for name in message.keys() - {"role", "content", "tool_calls", "tool_call_id"}:
            raise Refused(f"for 'role:assistant' the following must be satisfied[(property '{name}' is unsupported)]")


def deepseek(body):
    for place, message in enumerate(body["messages"]):
        ok = message.get("reasoning_content") or not message.get("tool_calls")
        require(ok, f"Missing `reasoning_content` field in the assistant message at message index {place}.")
        require(not isinstance(message["content"], list), "unknown variant `image_url`, expected `text`")


def azure(body):
    require("max_tokens" not in body, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    require("temperature" not in body, "Unsupported value: 'temperature'. Only the default (1) value is supported.")


def gemini(body):
    for tool in body.get("tools", ()):
        if "parameters" in tool["function"]:
            _gemini_schema(tool["function"]["parameters"])


def _gemini_schema(schema):
    where = "GenerateContentRequest.tools[0].function_declarations[0].parameters"
    require(set(schema) <= GEMINI_WORDS, f"Unknown name at '{where}': Cannot find field.")
    require(set(schema) == {"anyOf"} or isinstance(schema.get("type"), str), f"{where}: one type must be specified")
    is_object = schema.get("type") == "object"
    require(schema.get("properties") or not is_object, f"{where}.properties: should be non-empty for OBJECT type")
    require(is_object or not {"properties", "required"} & set(schema), f"{where}: only allowed for OBJECT type")
    require(set(schema.get("required", ())) <= set(schema.get("properties", ())), f"{where}: property is not defined")
    require(all(isinstance(value, str) for value in schema.get("enum", ())), f"{where}.enum: must be TYPE_STRING")
    require(schema.get("type") != "array" or "items" in schema, f"{where}.items: missing field")
    for child in [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]:
        _gemini_schema(child)
    if "items" in schema:
        _gemini_schema(schema["items"])


def gemma_template(body):
    """As vLLM, llama.cpp and LM Studio pass on a template's own complaint."""
    require(body["messages"][0]["role"] != "system", "System role not supported")


SERVERS = {check.__name__: check for check in (mistral, groq, deepseek, azure, gemini, gemma_template)}
