"""Writes reference.md from the models that check a study file: python docs/make_reference.py"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ablation.spec.settings import AblateSettings, Published, Section, StudySettings
from ablation.spec.study import SECTIONS

_HEAD = """# Every key

Made from the code by `docs/make_reference.py`. [The study file](studies.md) explains them.
"""
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "to", "exclusiveMaximum": "below"}


def _allowed(field: dict[str, Any]) -> str:
    field = field | field.get("anyOf", [{}])[0] | field.get("items", {})
    words = field.get("enum") or field.get("examples") or ([field["const"]] if "const" in field else [])
    limits = (f"{word} {field[key]:,.12g}" for key, word in _BOUNDS.items() if field.get(key, 1e30) < 1e15)
    return ", ".join(f"`{word}`" for word in words) or ", ".join(limits).replace(", to", " to")


def _table(prefix: str, section: type[Section]) -> Iterator[str]:
    schema = section.model_json_schema()
    yield f"\n## {prefix.rstrip('.') or 'The study'}\n"
    if "description" in schema:
        yield f"{schema['description']}\n"
    yield "| Key | Default | Values | Meaning |\n|---|---|---|---|"
    for key, field in schema["properties"].items():
        if (not prefix and key in SECTIONS) or re.search(r"[2-5]$", key):
            continue
        name = f"`{prefix}{key}`" + (f" to `{key[:-1]}5`" if key.endswith("1") else "")
        default = field.get("default")
        shown = (
            "required"
            if key in schema.get("required", ())
            else ""
            if default in (None, [], {})
            else f"`{str(default).lower()}`"
        )
        yield f"| {name} | {shown} | {_allowed(field)} | {field['description']} |"


def reference() -> str:
    sections = {"": StudySettings} | {f"{name}.": each for name, each in SECTIONS.items()}
    sections |= {"ablate.": AblateSettings, "published.NAME.": Published}
    return _HEAD + "".join(f"{line}\n" for each in sections.items() for line in _table(*each))


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
