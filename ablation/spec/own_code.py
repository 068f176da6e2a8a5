"""Users' own models and activations. A setting names one by its content: `nets.py:build@0123456789ab`.

The code itself stands in a table of this process, which jobs, stores and model files fill.
"""

import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from ablation.errors import BadInput, suggest
from ablation.spec.bundles import Bundle, forget_imported_bundles, hash_code
from ablation.spec.dependencies import find_mismatches, unload_edited_modules
from ablation.spec.fingerprint import Fingerprint


class PickledFunction(NamedTuple):
    """A function or class that a program passed directly. It is sent to workers, but never stored."""

    content: bytes
    external_imports: frozenset[str]
    pickled_modules: frozenset[str]

    def contains_module(self, name: str) -> bool:
        return name in self.pickled_modules


Code = Bundle | PickledFunction
Stored = Mapping[str, Any]

_REFERENCE = re.compile(r"(?P<file>.+):(?P<name>\w+)@(?P<digest>[0-9a-f]{12})")
_IN_MEMORY = "python"
_known: dict[str, Code] = {}


def from_file(text: str, folder: Path) -> str:
    """The reference for FILE.py:NAME. Its errors complete a sentence about a key."""
    if (stated := _REFERENCE.fullmatch(text)) and stated["digest"] in _known:
        return text
    path, _, name = text.rpartition("@")[0].rpartition(":") if stated else text.rpartition(":")
    if not (path.endswith(".py") and name.isidentifier()):
        raise BadInput(f"should be FILE.py:NAME, where it has a colon; got {text!r}")
    bundle = Bundle.read(Path(os.path.normpath((folder / Path(path).expanduser()).absolute())))
    if stated and stated["digest"] not in (bundle.digest, bundle.text_digest):
        raise BadInput(
            f"is {text}, but that file has changed; to use it as it is, leave out the @ and the rest"
        )
    _known[bundle.digest] = bundle
    return f"{Path(path).name}:{name}@{bundle.digest}"


def from_function(function: Callable[..., Any]) -> str:
    """Its errors complete a sentence about a key."""
    if hasattr(function, "state_dict") and not isinstance(function, type):
        raise BadInput("takes a class, or a function that builds a new module for each run, and not a module")
    found = Fingerprint(function)
    unregistered = (found.modules & sys.modules.keys()) - {
        "__main__",
        *cloudpickle.list_registry_pickle_by_value(),
    }
    for module in unregistered:
        cloudpickle.register_pickle_by_value(sys.modules[module])
    try:
        _known[digest := hash_code(found.content)] = PickledFunction(
            cloudpickle.dumps(function), frozenset(found.imports - found.modules), frozenset(found.modules)
        )
    except (TypeError, pickle.PicklingError) as error:
        raise BadInput(f"uses something that cannot be sent to a worker: {error}") from None
    finally:
        for module in unregistered:
            cloudpickle.unregister_pickle_by_value(sys.modules[module])
    name = re.sub(r"\W", "", getattr(function, "__name__", "function"))
    return f"{_IN_MEMORY}:{name}@{digest}"


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and bool(_REFERENCE.fullmatch(value))


def identity_of(value: str) -> str:
    """Without the file's name, which changes no result."""
    return value.rpartition(":")[2] if is_reference(value) else value


def short_name(value: str) -> str:
    return value.rpartition(":")[2].partition("@")[0]


def code_of(values: Iterable[Any]) -> dict[str, Code]:
    """Of those values that are references, as far as this process has it."""
    digests = {value.rpartition("@")[2] for value in values if is_reference(value)}
    return {digest: _known[digest] for digest in digests & _known.keys()}


def receive(code: Mapping[str, Code]) -> None:
    """From the driver."""
    _known.update(code)


def for_storing(values: Iterable[Any]) -> Stored:
    return {digest: code.files for digest, code in code_of(values).items() if isinstance(code, Bundle)}


def remember(stored: Stored) -> None:
    """Runs nothing yet."""
    for digest, files in stored.items():
        _known.setdefault(digest, to_bundle(files))


@contextmanager
def use_stored_code(stored: Stored) -> Iterator[None]:
    """Make `stored` available only meanwhile, so that a model file cannot supply the code of another."""
    previous = {digest: _known.get(digest) for digest in stored}
    _known.update({digest: to_bundle(files) for digest, files in stored.items()})
    try:
        yield
    finally:
        for digest, code in previous.items():
            if code is None:
                del _known[digest]
            else:
                _known[digest] = code


def to_bundle(files: Iterable[Iterable[str]]) -> Bundle:
    """Convert one value of `for_storing` back."""
    return Bundle(tuple((name, text) for name, text in files))


def use_stored_references(value: Any, stored: Stored) -> Any:
    """Return a study file's `value` with each reference renamed to that of equivalent stored code."""
    remember(stored)
    aliases = {to_bundle(files).digest: digest for digest, files in stored.items()}

    def rename(reference: str) -> str:
        name, _, digest = reference.rpartition("@")
        return f"{name}@{aliases.get(digest, digest)}"

    return map_references(value, rename)


def map_references(value: Any, rename: Callable[[str], Any]) -> Any:
    """Return a study file's `value` with `rename` applied to each reference at any depth."""
    if isinstance(value, dict):
        return {key: map_references(item, rename) for key, item in value.items()}
    if isinstance(value, list):
        return [map_references(item, rename) for item in value]
    return rename(value) if is_reference(value) else value


def list_external_imports(values: Iterable[Any]) -> set[str]:
    """Return the modules that the code of these values imports from elsewhere."""
    return {name for code in code_of(values).values() for name in code.external_imports}


def reload_edited_modules(module_names: Iterable[str]) -> bool:
    """Make code import the user's modules again if any was edited. Returns whether any was."""
    if is_edited := unload_edited_modules(list(module_names)):
        forget_imported_bundles()
    return is_edited


def prepare_dependencies(expected: Mapping[str, str]) -> None:
    """Unload the modules of an earlier sweep in this worker if they differ from those `expected`."""
    if find_mismatches(expected):
        reload_edited_modules(())


@contextmanager
def loaded(reference: str, subject: str = "") -> Iterator[Callable[..., Any]]:
    """Whatever goes wrong meanwhile is said to be the code's fault, with its line."""
    name, code = short_name(reference), next(iter(code_of([reference]).values()), None)
    if code is None:
        raise BadInput(
            f"{name} was passed as a function, and is not stored; first call ablation.plan with it"
        )
    if isinstance(code, PickledFunction):
        with blamed(subject or name):
            yield pickle.loads(code.content)
        return
    with blamed(subject or reference.rpartition("@")[0]), code.imported() as module:
        if not callable(function := getattr(module, name, None)):
            own = [
                key
                for key, each in vars(module).items()
                if getattr(each, "__module__", "") == module.__name__
            ]
            raise BadInput(f"{code.files[0][0]} has no {name}" + (f"; {suggest(name, own)}" if own else ""))
        yield function


@contextmanager
def blamed(subject: str) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except (Exception, SystemExit) as error:
        own = [
            each for each in traceback.extract_tb(error.__traceback__) if "ablation-code-" in each.filename
        ]
        line = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
        raise BadInput(f"{subject} raised {type(error).__name__}{line}: {error}") from error
