"""YAML text to plain values, remembering where each key was written."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from ablation.errors import BadInput
from ablation.spec.objects import as_written
from ablation.spec.settings import IN_MEMORY

MAX_BYTES = 65_536
MAX_NESTING = 8
MAX_VALUES = 20_000
COMMAND_LINE = "--set"

StudySource = str | PathLike[str] | Mapping[str, Any]
Overrides = Iterable[str] | Mapping[str, Any]


class _AsTyped(yaml.SafeDumper):
    """Quotes only what would be read as nothing, since every other scalar is read as text anyway."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if kind is yaml.ScalarNode and not tag.endswith(":null") else tag


def to_yaml(values: dict[str, Any]) -> str:
    """A study file that reads back as these values."""
    return yaml.dump(values, Dumper=_AsTyped, sort_keys=False, default_flow_style=None, allow_unicode=True)


@dataclass
class Document:
    """A study file with its overrides. Scalars stay text, so that YAML's guesses never decide a type."""

    path: Path | None  # None if a program gave it
    values: dict[str, Any] = field(default_factory=dict)
    arrays: Any = None  # what a program gave as data.source
    _places: dict[str, str] = field(default_factory=dict)
    _values_read: int = 0

    @classmethod
    def read(cls, source: StudySource, overrides: Overrides = ()) -> Document:
        document = cls(None if isinstance(source, Mapping) else Path(source))
        document.values = (
            document._taken(source, "") if isinstance(source, Mapping) else document._read_file()
        )
        if isinstance(overrides, Mapping):
            for key, value in overrides.items():
                document._set(key, document._taken(value, key))
        for override in () if isinstance(overrides, Mapping) else overrides:
            key, equals, text = override.partition("=")
            if not ((key := key.strip()) and equals):
                raise BadInput(f"{COMMAND_LINE} takes KEY=VALUE, such as train.epochs=2, not {override!r}")
            document._set(key, document._parse(text, key))
        return document

    def _read_file(self) -> dict[str, Any]:
        assert self.path
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise BadInput(f"{self.path}: cannot read the study file: {error.strerror}") from None
        if len(content) > MAX_BYTES:
            raise BadInput(f"{self.path}: a study file holds at most {MAX_BYTES:,} bytes")
        text: bytes | str = content
        with suppress(ValueError, RecursionError):
            json.loads(content)
            text = content.decode(json.detect_encoding(content)).replace("\t", " ")  # which YAML forbids
        if not isinstance(values := self._parse(text, key=""), dict):
            raise BadInput(f"{self.path}:1: a study file is a mapping with at least name and data.source")
        values.pop("$schema", None)  # for editors
        return values

    def _taken(self, value: Any, key: str) -> Any:
        """From a program."""
        if key == "data.source" and not isinstance(value, str | PathLike | None):
            self.arrays = value
            return IN_MEMORY
        if key in ("", "data") and isinstance(value, Mapping):
            return {str(name): self._taken(each, f"{key}.{name}".lstrip(".")) for name, each in value.items()}
        return as_written(value, key, MAX_NESTING)

    def error(self, key: str, problem: str) -> BadInput:
        return BadInput(f"{self._place(key)}: {key.partition('[')[0]} {problem}")

    def folder_of(self, key: str) -> Path:
        """What a relative path under this key starts from."""
        return self.path.parent if self.path and self._place(key) != COMMAND_LINE else Path()

    def _place(self, key: str) -> str:
        """Where the key stands, or failing that its nearest parent."""
        while key and key not in self._places:
            key = key.rpartition(".")[0]
        return self._places.get(key, f"{self.path}:1" if self.path else "the study")

    def _set(self, key: str, value: Any) -> None:
        *parents, leaf = key.split(".")
        section = self.values
        for depth, parent in enumerate(parents, start=1):
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
                self._places[".".join(parents[:depth])] = COMMAND_LINE
            section = section[parent]
        section[leaf] = value
        self._places[key] = COMMAND_LINE

    def _parse(self, content: bytes | str, key: str) -> Any:
        """Reads the file when `key` is empty, and otherwise that key's value from the command line."""

        def place(mark: Any) -> str:
            return COMMAND_LINE if key else f"{self.path}:{mark.line + 1 if mark else 1}"

        def plain(node: yaml.Node, dotted: str, nesting: int) -> Any:
            self._values_read += 1
            if nesting > MAX_NESTING or self._values_read > MAX_VALUES:
                limits = f"{MAX_NESTING} levels and {MAX_VALUES:,} values"
                raise BadInput(f"{place(node.start_mark)}: a study file holds at most {limits}")
            if isinstance(node, yaml.ScalarNode):
                # JSON writes a rare character as two halves.
                text = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
                return None if node.tag.endswith(":null") else text
            if isinstance(node, yaml.SequenceNode):
                for index, item in enumerate(node.value):
                    self._places[f"{dotted}[{index}]"] = place(item.start_mark)
                return [plain(item, dotted, nesting + 1) for item in node.value]
            mapping: dict[str, Any] = {}
            for name, value in node.value:
                if not (isinstance(name, yaml.ScalarNode) and name.value.strip()):
                    raise BadInput(f"{place(name.start_mark)}: a key must be a word")
                child = f"{dotted}.{name.value}" if dotted else name.value
                self._places[child] = place(name.start_mark)
                if name.value in mapping:
                    raise self.error(child, "is given twice")
                mapping[name.value] = plain(value, child, nesting + 1)
            return mapping

        subject = f"the value of {key}" if key else "this"
        try:
            root = yaml.compose(content, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            problem = ", ".join(filter(None, [error.context, error.problem]))
            raise BadInput(f"{place(error.problem_mark)}: {subject} is not valid YAML: {problem}") from None
        except yaml.reader.ReaderError as error:
            raise BadInput(f"{place(None)}: {subject} is not UTF-8 text: {error.reason}") from None
        except ValueError, OverflowError:
            raise BadInput(f"{place(None)}: {subject} has an escape that stands for no character") from None
        except RecursionError:
            raise BadInput(f"{place(None)}: a study file holds at most {MAX_NESTING} levels") from None
        return None if root is None else plain(root, key, 0)
