"""The study file as a JSON Schema, for editors. It is made from the models that check a file."""

from typing import Any

from ablation.spec.settings import SEARCHABLE, AblateSettings, StudySettings

_NUMBER = {"type": "number"}
_RANGE = {
    "type": "object",
    "properties": {"low": _NUMBER, "high": _NUMBER, "log": {"type": "boolean"}, "step": _NUMBER},
    "required": ["low", "high"],
    "additionalProperties": False,
}


def schema() -> dict[str, Any]:
    whole, ablate = StudySettings.model_json_schema(), AblateSettings.model_json_schema()
    whole["$defs"] |= ablate.pop("$defs")
    for name, section in SEARCHABLE.items():
        whole["properties"][name] = found = section.model_json_schema()
        found["properties"] = {key: _searchable(key, each) for key, each in found["properties"].items()}
    controls = ablate["properties"]["controls"]
    ablate["properties"]["controls"] = _either(controls, controls, controls["items"])
    whole["properties"] |= {"ablate": ablate, "$schema": {"type": "string"}}
    return whole | {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "An ablation study"}


def _searchable(key: str, field: dict[str, Any]) -> dict[str, Any]:
    if key == "args":
        return {"type": "object", "description": field["description"]}
    types = {each.get("type") for each in field.get("anyOf", [field])}
    mappings = [_RANGE] if types & {"number", "integer"} else [{"type": "object"}] * (key == "orders")
    return _either(field, field, {"type": "array", "items": field, "minItems": 1}, *mappings)


def _either(field: dict[str, Any], *forms: dict[str, Any]) -> dict[str, Any]:
    return {"description": field["description"], "anyOf": list(forms)}
