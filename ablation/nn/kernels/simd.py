"""Vectors of float32 for Numba, whose own vectoriser cannot keep a tile of sums in registers."""

import hashlib
import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numba
from llvmlite import ir
from numba import types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ablation.directories import choose_cache_directory, get_user_cache_directory

# One register's worth; two on Arm, which has twice as many.
_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8

Vector = Any  # LANES floats, with + - * / and comparisons lane by lane; a number stands for all lanes
Vectors = Any  # a place in memory: `vectors[i]` reads or writes a vector, and `vectors + i` moves on

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


def _new_type(name: str, machine_type: ir.Type) -> Any:
    # Numba's cache pickles types, and finds their classes by name.
    kind = globals()[name] = type(name, (types.Type,), {"__module__": __name__})
    register_model(kind)(lambda manager, front: models.PrimitiveModel(manager, front, machine_type))
    return kind(name)


_vector = _new_type("_VectorType", _FLOATS)
_mask = _new_type("_MaskType", ir.VectorType(ir.IntType(1), LANES))
_vectors = _new_type("_VectorsType", ir.PointerType(_FLOATS))


def _in_every_lane(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _vector:
        return value
    first = builder.insert_element(
        _FLOATS(None), context.cast(builder, value, kind, types.float32), _INDEX(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _define(function: Any, result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    """Teaches Numba `function` for these types. A number is accepted wherever a vector is."""

    def typer(*given: Any) -> Any:
        fits = all(
            found == wanted or (isinstance(found, types.Number) and wanted in (_vector, types.intp))
            for found, wanted in zip(given, arguments, strict=True)
        )
        return result if fits and not all(isinstance(found, types.Number) for found in given) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        converted = [
            _in_every_lane(context, builder, value, found) if wanted == _vector else value
            for value, found, wanted in zip(values, signature.args, arguments, strict=True)
        ]
        return emit(builder, *converted)

    # Numba reads a typer's parameters, so they must be spelled out.
    spelled = {2: lambda a, b: typer(a, b), 3: lambda a, b, c: typer(a, b, c)}[len(arguments)]
    type_callable(function)(lambda context: spelled)
    for position, wanted in enumerate(arguments):
        if wanted == arguments[0]:
            before = [types.Number] * position
            lower_builtin(function, *before, wanted, *[types.Any] * (len(arguments) - position - 1))(lower)


def where(mask: Any, chosen: Vector, otherwise: Vector) -> Vector:
    raise NotImplementedError("only for compiled code")


def _arithmetic(name: str) -> Callable[..., Any]:
    # `contract` fuses a product with a sum. Nothing is reordered, and NaN stays NaN.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


_PAIR = (_vector, _vector)
for _function, _name in [
    (operator.add, "fadd"), (operator.iadd, "fadd"), (operator.sub, "fsub"),
    (operator.mul, "fmul"), (operator.imul, "fmul"), (operator.truediv, "fdiv"),
]:  # fmt: skip
    _define(_function, _vector, _PAIR, _arithmetic(_name))
_define(operator.lt, _mask, _PAIR, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define(operator.gt, _mask, _PAIR, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define(operator.eq, _mask, _PAIR, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_define(operator.ne, _mask, _PAIR, lambda builder, a, b: builder.fcmp_unordered("!=", a, b))
_define(operator.or_, _mask, (_mask, _mask), lambda builder, a, b: builder.or_(a, b))
_define(where, _vector, (_mask, *_PAIR), lambda builder, mask, a, b: builder.select(mask, a, b))

_PLACE = (_vectors, types.intp)
_define(operator.add, _vectors, _PLACE, lambda builder, start, i: builder.gep(start, [i]))
_define(operator.getitem, _vector, _PLACE, lambda b, start, i: b.load(b.gep(start, [i]), align=4))
_define(
    operator.setitem,
    types.none,
    (*_PLACE, _vector),
    lambda builder, start, i, value: builder.store(value, builder.gep(start, [i]), align=4) and None,
)


@intrinsic
def vectors(_: Any, array: Any) -> Any:
    """The memory of a contiguous float32 array, which the caller keeps alive."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.bitcast(data, ir.PointerType(_FLOATS))

    return (_vectors(array), emit) if (array.dtype, array.layout) == (types.float32, "C") else None


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """A vector with this number in every lane."""
    return _vector(number), lambda context, builder, _, values: _in_every_lane(
        context, builder, values[0], number
    )


helper = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
subroutine = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compiled at its first call and kept on disk. Numba alone would miss a change in another file."""
    here = Path(__file__)
    sources = b"".join(file.read_bytes() for file in [here, *sorted(here.parent.glob("*_numba.py"))])
    preferred = Path(os.environ.get("NUMBA_CACHE_DIR") or here.parent / "__pycache__")
    root = choose_cache_directory(preferred, get_user_cache_directory() / "numba")
    with patch.object(numba.config, "CACHE_DIR", str(root / hashlib.sha256(sources).hexdigest()[:16])):
        compiled: Callable[..., None] = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    return compiled
