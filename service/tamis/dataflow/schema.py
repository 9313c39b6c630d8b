"""The JSON Schema of a dataflow file."""

from typing import Any

from tamis.dataflow.model import Dataflow

_VARIABLE = {"type": "string", "pattern": r"\$\{"}


def json_schema() -> dict[str, Any]:
    """Return the model's JSON Schema, widened to the short forms that its validators accept."""
    schema = Dataflow.model_json_schema(union_format="any_of")
    definitions = schema["$defs"]
    for name, definition in definitions.items():
        properties = definition.get("properties", {})
        if "operator" in properties:
            definition["required"] = ["operator", *definition.get("required", [])]
        for key, field in properties.items():
            if key not in ("operator", "type") and "$ref" not in field:
                shown = {
                    part: field.pop(part) for part in ("description", "default", "title") if part in field
                }
                properties[key] = {"anyOf": [field, _VARIABLE, *_also(name, key)], **shown}
    definitions["Topic"] = {"anyOf": [definitions["Topic"], {"type": "null"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _also(model: str, key: str) -> list[dict[str, Any]]:
    return {
        ("Topic", "config"): [
            {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}
        ],
        ("Meta", "version"): [{"type": "number"}],
        ("Window", "tumbling"): [{"type": "object", "required": ["duration"]}],
        ("StartingOffset", "position"): [{"enum": ["beginning", "end", "offset"]}],
    }.get((model, key), [{"type": "null"}] if key == "transforms" else [])  # type: ignore[return-value]
