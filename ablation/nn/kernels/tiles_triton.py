"""Device code that the GPU kernels share. Tiles are padded with zeros."""

import triton
import triton.language as tl
from triton.language import tensor as Value


@triton.jit
def load_tile(pointer: Value, rows: Value, columns: Value, row_count: Value, column_count: Value) -> Value:
    inside = (rows[:, None] < row_count) & (columns[None, :] < column_count)
    return tl.load(pointer + rows[:, None] * column_count + columns[None, :], inside, 0.0)


@triton.jit
def store_tile(
    pointer: Value, rows: Value, columns: Value, row_count: Value, column_count: Value, tile: Value,
) -> None:  # fmt: skip
    inside = (rows[:, None] < row_count) & (columns[None, :] < column_count)
    tl.store(pointer + rows[:, None] * column_count + columns[None, :], tile, inside)


@triton.jit
def matmul(a: Value, b: Value, accumulator: Value) -> Value:
    # "ieee" binds float32 alone, which would otherwise be rounded to TF32.
    return tl.dot(a, b, accumulator, input_precision="ieee")


@triton.jit
def bounded(u: Value, BOUND: tl.constexpr) -> tuple[Value, Value]:
    """t and dt/du, in float32."""
    is_coarse: tl.constexpr = u.dtype == tl.bfloat16
    u = u.to(tl.float32)
    if BOUND == "tanh":
        if is_coarse:  # one instruction, whose error is a quarter of what rounding did to u
            t = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [u], tl.float32, True, 1)
        else:
            t = 2 * tl.sigmoid(2 * u) - 1
        slope = 1 - t * t
    elif BOUND == "clamp":
        t = tl.where(u > 1, 1.0, tl.where(u < -1, -1.0, u))
        slope = tl.where(tl.abs(u) <= 1, 1.0, 0.0)
    else:
        t = u
        slope = tl.full(u.shape, 1.0, tl.float32)
    return t, slope
