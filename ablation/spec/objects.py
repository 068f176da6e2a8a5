"""A study as a program gives it, brought to the plain text that a file would hold."""

from collections.abc import Mapping
from dataclasses import asdict
from numbers import Number
from os import PathLike
from typing import Any

from ablation.errors import BadInput
from ablation.spec import own_code
from ablation.spec.domains import Range


def as_written(value: Any, key: str, levels: int) -> Any:
    if levels < 0:
        raise BadInput(f"{key} is nested too deeply")
    if isinstance(value, range) and value:
        value = Range(min(value[0], value[-1]), max(value[0], value[-1]), step=abs(value.step))
    if isinstance(value, Range):
        value = asdict(value)
        value = {name: each for name, each in value.items() if each is not None}
    if hasattr(value, "tolist") and not isinstance(value, Number):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {
            str(name): as_written(each, f"{key}.{name}".lstrip("."), levels - 1)
            for name, each in value.items()
        }
    if isinstance(value, list | tuple | range):
        return [as_written(each, key, levels - 1) for each in value]
    if value is None or isinstance(value, str | Number | PathLike):
        return None if value is None else str(value)
    if not (callable(value) and key.endswith(("family", "kind"))):
        raise BadInput(f"{key} takes numbers, text, lists or a Range; got {type(value).__name__}")
    try:
        return own_code.from_function(value)
    except BadInput as error:
        raise BadInput(f"{key} {error}") from None
