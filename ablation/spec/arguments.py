"""The values of `model.args`, whose types the file alone must show."""

import json
import math
from contextlib import suppress
from typing import Any

_WORDS = {"true": True, "false": False, "none": None}


def read_argument(given: Any) -> Any:
    """A number, a truth value or text. Lists and null become JSON text, so that tables can hold them."""
    typed = _typed(given)
    return typed if isinstance(typed, str | int | float) else json.dumps(typed)


def alike(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """All as text if any is, so that they can be put in order."""
    is_text = any(isinstance(each, str) for each in values)
    return tuple(json.dumps(each) if is_text and not isinstance(each, str) else each for each in values)


def passed(value: Any) -> Any:
    """As the model's function gets it."""
    with suppress(ValueError, TypeError):
        return json.loads(value, parse_constant=str)
    return value


def _typed(given: Any) -> Any:
    if isinstance(given, list):
        return list(map(_typed, given))
    if isinstance(given, dict):
        return {key: _typed(each) for key, each in given.items()}
    for number in (int, float) if given else ():
        with suppress(ValueError, OverflowError):
            if math.isfinite(number(given)):
                return number(given)
    return given and _WORDS.get(given.lower(), given)
