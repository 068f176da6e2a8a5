"""Studies to start from: a commented one, and those that come with the package."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from ablation.api import StrPath
from ablation.errors import BadInput, suggest
from ablation.spec.document import StudySource
from ablation.spec.schema import schema

_SCHEMA = "study.schema.json"


def _bundled() -> dict[str, Path]:
    return {file.stem: file for file in sorted((Path(__file__).parents[1] / "bundled").glob("**/*.yaml"))}


def located(study: StudySource) -> StudySource:
    """A file comes before a bundled study of its name."""
    return study if isinstance(study, Mapping) or Path(study).is_file() else _bundled().get(str(study), study)


def init(file: StrPath = "study.yaml", *, like: str | None = None) -> Path:
    """Writes a commented study, or a copy of the bundled study `like`, with a JSON Schema beside it."""
    if like is not None and like not in _bundled():
        raise BadInput(f"there is no bundled study {like}; {suggest(like, _bundled())}")
    path, source = (
        Path(file).expanduser(),
        _bundled()[like] if like else Path(__file__).with_name("starter.yaml"),
    )
    text = source.read_text(encoding="utf-8")
    if not like:
        name = f"name: {json.dumps(path.stem, ensure_ascii=False)}"
        text = re.sub(r"^name: .*", lambda _: name, text, flags=re.MULTILINE)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(f"# yaml-language-server: $schema={_SCHEMA}\n{text}")
        path.with_name(_SCHEMA).write_text(json.dumps(schema(), indent=1))
    except OSError as error:
        raise BadInput(f"cannot write {error.filename}: {error.strerror}") from None
    return path
