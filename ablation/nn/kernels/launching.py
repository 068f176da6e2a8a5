"""Launches Triton kernels, or compiles them on idle cores while other runs train."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from torch import Tensor

_compilers = ThreadPoolExecutor(8, "triton")
_variants: dict[Hashable, Future[Any]] = {}
# Not local to a thread, since autograd runs a GPU's backward pass in one of its own.
_awaited: list[Future[Any]] | None = None


def tile(width: int) -> int:
    """16 is the least that a tensor core takes."""
    return min(max(1 << (width - 1).bit_length(), 16), 64)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Tensor | int, **constants: Any) -> None:
    constants["enable_fp_fusion"] = (
        True  # Triton's default, which changes the rounding, depends on its version
    )
    if _awaited is None:
        kernel[grid](*arguments, **constants)
        return
    stand_ins = [each.dtype if isinstance(each, Tensor) else each for each in arguments]
    # Triton compiles anew for a 1 and for a multiple of 16, unless told not to.
    kinds = tuple(
        (each == 1, each % 16 == 0) if isinstance(each, int) else each
        for each, parameter in zip(stand_ins, kernel.params, strict=False)
        if not parameter.do_not_specialize
    )
    if (variant := (kernel.fn, kinds, *constants.items())) not in _variants:
        _variants[variant] = _compilers.submit(kernel.warmup, *stand_ins, grid=grid, **constants)
    _awaited.append(_variants[variant])


def compile_in_background(rehearse: Callable[[], object]) -> Callable[[], bool]:
    """Calls `rehearse` with its launches skipped, so that what it computes is garbage.

    Returns a test of whether their kernels are compiled. One that cannot be raises at its real launch.
    """
    global _awaited
    awaited: list[Future[Any]] = []
    _awaited = awaited
    try:
        rehearse()
    finally:
        _awaited = None
    return lambda: all(future.done() for future in awaited)
