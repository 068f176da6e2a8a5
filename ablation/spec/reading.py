"""Turns what a file says under one key into checked values, or an error with its line."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from ablation.errors import BadInput, suggest
from ablation.spec import own_code
from ablation.spec.arguments import alike, read_argument
from ablation.spec.document import Document
from ablation.spec.domains import Choices, Domain, Range
from ablation.spec.keys import FAMILY, KIND, ORDERS, is_argument
from ablation.spec.settings import ARGS, DEFAULTS, MAX_TRIALS, SEARCHABLE, TORCHVISION, TYPES, Section


class _RangeKeys(Section):
    low: float
    high: float
    log: bool = False
    step: float | None = None


def read_mapping(document: Document, at: str, given: Any, example: str) -> dict[str, Any]:
    if given is not None and not isinstance(given, dict):
        raise document.error(at, f"must hold keys, such as {example}; got {given!r}")
    return given or {}


def read_section(document: Document, at: str, given: Any, section: type[Section]) -> dict[str, Any]:
    """Checks its keys, and not yet their values."""
    values = read_mapping(document, at, given, f"{at}.{next(iter(section.model_fields))}")
    check_keys(document, f"{at}.", values, section.model_fields)
    return values


def read_dotted(document: Document, at: str, given: Any) -> dict[str, Any]:
    """Takes `model.width: 2` and `model: {width: 2}` alike."""
    found: dict[str, Any] = {}
    for key, value in read_mapping(document, at, given, "activation.order").items():
        nested = key in SEARCHABLE and isinstance(value, dict)
        found |= {f"{key}.{field}": each for field, each in value.items()} if nested else {key: value}
    found = with_arguments(document, f"{at}.", found)
    check_keys(document, f"{at}.", (key for key in found if not is_argument(key)), DEFAULTS)
    return found


def with_arguments(document: Document, prefix: str, dotted: dict[str, Any]) -> dict[str, Any]:
    """With a key for each of model.args."""
    arguments = read_mapping(document, prefix + ARGS, dotted.get(ARGS), "hidden: 64")
    found = {key: value for key, value in dotted.items() if key != ARGS}
    found |= {f"{ARGS}.{name}": value for name, value in arguments.items()}
    for key in filter(is_argument, found):
        if not key.removeprefix(f"{ARGS}.").isidentifier():
            raise document.error(prefix + key, "is no name that an argument could have")
    return found


def pin_code(document: Document, value: Any, at: str = "") -> Any:
    """With each file of code that it names read, and named by its content from here on."""
    if isinstance(value, dict):
        return {name: pin_code(document, each, f"{at}.{name}".lstrip(".")) for name, each in value.items()}
    if isinstance(value, list):
        return [pin_code(document, each, at) for each in value]
    is_file = (
        at.endswith((FAMILY, KIND)) and ":" in (value or "") and not value.lower().startswith(TORCHVISION)
    )
    try:
        return own_code.from_file(value.strip(), document.folder_of(at)) if is_file else value
    except BadInput as error:
        raise document.error(at, str(error)) from None


def check_keys(document: Document, prefix: str, given: Iterable[str], known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            raise document.error(prefix + name, f"is not a key; {suggest(name, known)}")


@contextmanager
def blaming(document: Document, key: str, field: bool = False) -> Iterator[None]:
    """Rewords pydantic's first complaint. With `field`, that names a key below `key`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        if field:
            key = ".".join(
                part for part in (key, *first["loc"]) if part not in ("", "[key]") and isinstance(part, str)
            )
        if first["type"] == "missing":
            raise document.error(key, "is required") from None
        rule = re.sub(r"^(Input|String|Value error,) |, unable.*", "", first["msg"])
        if first["type"] == "string_pattern_mismatch":
            rule = "should hold no control characters"
        given = "nothing" if first["input"] is None else repr(first["input"])
        raise document.error(key, f"{rule}; got {given}") from None


def read_value(document: Document, at: str, key: str, given: Any) -> Any:
    """One value of the setting `key`, written in the file under `at`."""
    if is_argument(key):
        return read_argument(given)
    name, field = key.split(".")
    with blaming(document, at):
        value = getattr(SEARCHABLE[name].model_validate({field: given}), field)
    if value is None:
        raise document.error(at, "should have a value; got nothing")
    return value


def read_domain(document: Document, at: str, key: str, given: Any) -> Domain:
    """A value, a list or a range."""
    if isinstance(given, list):
        if not given:
            raise document.error(at, "lists no choices")
        values = (read_value(document, f"{at}[{index}]", key, item) for index, item in enumerate(given))
        return Choices(tuple(dict.fromkeys(alike(tuple(values)))))
    if not isinstance(given, dict) or key == ORDERS:
        return Choices((read_value(document, at, key, given),))
    if TYPES.get(key) in (str, bool):
        raise document.error(at, "is not a number, so it takes a value or a list and no range")
    check_keys(document, f"{at}.", given, _RangeKeys.model_fields)
    with blaming(document, at, field=True):
        keys = _RangeKeys.model_validate(given)
    low, high = (read_value(document, f"{at}.{end}", key, given[end]) for end in ("low", "high"))
    if is_argument(key) and not (type(low) is type(high) is int and (keys.step or 1.0).is_integer()):
        low, high = keys.low, keys.high
    found = _range(document, at, low, high, keys)
    if isinstance(found, Range) and found.step:
        read_value(document, at, key, found.snap(low + found.step))  # some settings must be odd
    return found


def _range(document: Document, key: str, low: float, high: float, keys: _RangeKeys) -> Domain:
    step = keys.step
    if low > high:
        raise document.error(key, f"has low {low:g} above high {high:g}")
    if keys.log and low <= 0:
        raise document.error(f"{key}.low", f"must be above 0 in a log range; got {low:g}")
    if keys.log and step is not None:
        raise document.error(key, "takes log or step, not both")
    if step is not None and step <= 0:
        raise document.error(f"{key}.step", f"must be above 0; got {step:g}")
    if isinstance(low, int):
        if step is not None and not step.is_integer():
            raise document.error(f"{key}.step", f"must be a whole number; got {step:g}")
        step = int(step or 1)
    if low == high:
        return Choices((low,))
    found = Range(low, high, keys.log, step)
    if step is not None and found.steps > MAX_TRIALS:
        raise document.error(f"{key}.step", f"makes more than {MAX_TRIALS:,} values; leave it out")
    if step is not None and found.steps % 1:
        raise document.error(f"{key}.step", f"must lead from {low:g} to exactly {high:g}; got {step:g}")
    return found
