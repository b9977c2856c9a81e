"""Structured output for the cases where a provider cannot enforce the schema itself.

The schema goes into the instructions, and the JSON is cut out of the answer. If tools were the
obstacle and the answer holds no JSON, the model is asked once more without them.
"""

import json
import re
from collections import Counter

from msgspec.structs import replace

from threadkeep.messages import Text
from threadkeep.models.base import ModelResponse
from threadkeep.values import Json

_OBJECT_START = re.compile(r"""\{\s*["}]""")


def find_json(response: ModelResponse) -> ModelResponse | None:
    """The response with its text cut down to the JSON object in it, or None if it holds none.

    A response that calls tools is not the answer yet, and is left alone.
    """
    message = response.message
    if message.tool_calls:
        return response
    if (start := _OBJECT_START.search(message.text)) is None:
        return None
    try:
        _, end = json.JSONDecoder().raw_decode(message.text, start.start())
    except (ValueError, RecursionError):
        return None
    texts = [part for part in message.parts if isinstance(part, Text)]
    others = [part for part in message.parts if not isinstance(part, Text)]
    answer = replace(texts[-1], text=message.text[start.start() : end])
    return replace(response, message=message.with_parts([*others, answer]))


def fits_strict_mode(schema: dict[str, Json], unions: int | None, optional: int | None) -> bool:
    """Whether Claude's strict decoder can express it.

    That has no recursion and no free-form keys, and takes at most that many fields with a union
    type and fields that may be left out.
    """
    definitions = schema.get("$defs", {})
    counts = Counter[str]()

    def fits(node: Json, within: tuple[str, ...]) -> bool:
        if not isinstance(node, dict) or not node.keys() & {"type", "$ref", "anyOf", "oneOf"}:
            return False
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            return name not in within and fits(definitions.get(name), (*within, name))
        if node.get("type") == "object" and (
            node.get("additionalProperties") or "properties" not in node
        ):
            return False
        fields = node.get("properties", {})
        counts["optional"] += len(fields.keys() - node.get("required", ()))
        counts["unions"] += bool(
            node.keys() & {"anyOf", "oneOf"} or isinstance(node.get("type"), list)
        )
        children = [*fields.values(), *node.get("anyOf", ())]
        children += node.get("oneOf", ())
        if node.get("type") == "array":
            children.append(node.get("items"))
        return all(fits(child, within) for child in children)

    return fits(schema, ()) and all(
        most is None or counts[kind] <= most
        for kind, most in (("unions", unions), ("optional", optional))
    )
