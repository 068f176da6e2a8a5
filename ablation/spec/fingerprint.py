"""What a function of a notebook or script does, as data that is the same in every session."""

import dis
import functools
import hashlib
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARIES = [
    Path(__file__).parent.parent,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib")),
]
_BOOKKEEPING = {
    "__annotate_func__",
    "__annotations_cache__",
    "__dict__",
    "__weakref__",
    "__module__",
    "__doc__",
    "__firstlineno__",
    "_abc_impl",
    "__slotnames__",
}


def is_users(module: str | None) -> bool:
    """As opposed to an installed library's, which every node has."""
    if module == "__main__" or module not in sys.modules:
        return True
    file = Path(getattr(sys.modules[module], "__file__", None) or _LIBRARIES[0])
    return not (
        {"site-packages", "dist-packages"} & {*file.parts} or any(map(file.is_relative_to, _LIBRARIES))
    )


class Fingerprint:
    """Follows the globals, closures and classes that it uses. A pickle would also hold where it was typed."""

    def __init__(self, function: Any) -> None:
        self._seen: dict[int, Any] = {}
        self.modules: set[str] = set()  # the user's own, which other processes cannot import
        self.imports: set[str] = (
            set()
        )  # the libraries that it uses, and the modules that its functions import
        self.content = self._of(function)

    def _of(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float | complex | bytes | type(...)):
            return repr(value)
        if isinstance(value, list | tuple):
            return [self._of(each) for each in value]
        if isinstance(value, set | frozenset):
            return [self._of(each) for each in sorted(value, key=repr)]
        if isinstance(value, dict):
            return self._of(list(value.items()))
        if isinstance(value, CodeType):
            self.imports.update(_list_imports(value))
            return self._of([value.co_code, value.co_consts, value.co_names, value.co_varnames])
        if isinstance(value, type | FunctionType | ModuleType):
            return self._of_definition(value)
        return self._once(value) or [self._of(type(value)), self._of(_state(value))]

    def _of_definition(self, value: Any) -> Any:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if not is_users(module):
            self.imports.add(module)
            return [module, value.__name__, self._of(getattr(value, "__wrapped__", None))]
        if again := self._once(value):
            return again
        self.modules.add(module)
        if isinstance(value, ModuleType):
            return self._of({name: each for name, each in vars(value).items() if not name.startswith("__")})
        if isinstance(value, type):
            return self._of(
                [value.__bases__, {k: v for k, v in vars(value).items() if k not in _BOOKKEEPING}]
            )
        used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return self._of([value.__code__, value.__defaults__, value.__kwdefaults__, cells, used])

    def _once(self, value: Any) -> int | None:
        """Its number, if it has been met before. Values are kept, so that no id is used again."""
        if id(value) in self._seen:
            return 1 + list(self._seen).index(id(value))
        self._seen[id(value)] = value
        return None


def _state(value: Any) -> Any:
    if hasattr(value, "__array__"):
        array = value.detach().cpu().double().numpy() if hasattr(value, "detach") else value.__array__()
        return [array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    if isinstance(value, property | functools.cached_property):
        return value.fget if isinstance(value, property) else value.func
    try:
        return [list(each) if isinstance(each, Iterator) else each for each in value.__reduce_ex__(4)]
    except TypeError, pickle.PicklingError:
        return None  # such as a lock, which says nothing of a model


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _list_imports(code: CodeType) -> Iterator[str]:
    """For `from a import b`, yield both `a` and `a.b`."""
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield (module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            yield f"{module}.{instruction.argval}"
