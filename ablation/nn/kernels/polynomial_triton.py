"""Device code of the activation network. The coefficients are made and used in registers.

    a_k = h V_k' + b_k        h is (rows, inputs); V_k is (channels, inputs)
    x   = sum_k a_k * t^k     t = bound(u); u and x are (rows, channels)

Widths and order are run-time values, and tiles are padded with zeros, so a handful of
compiled kernels serve every shape. Nothing is atomic: the same input gives the same bits.
"""

import triton
import triton.language as tl
from triton.language import tensor as Value

from ablation.nn.kernels.tiles_triton import bounded, load_tile, matmul, store_tile


@triton.jit(do_not_specialize=["row_count", "order"])
def forward(
    u_pointer: Value, h_pointer: Value, weights: Value, biases: Value, x_pointer: Value,
    slope_pointer: Value, row_count: Value, channels: Value, inputs: Value, order: Value,
    BOUND: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr, INPUTS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes x, and for the backward pass its slope dx/du with the coefficients held fixed."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    t, dt_du = bounded(load_tile(u_pointer, rows, columns, row_count, channels), BOUND)
    x = tl.zeros((ROWS, CHANNELS), tl.float32)
    dx_dt = tl.zeros((ROWS, CHANNELS), tl.float32)
    for done in range(order + 1):  # Horner's rule, for the value and the derivative at once
        k = order - done
        dx_dt = dx_dt * t + x
        x = x * t + tl.load(biases + k * channels + columns, columns < channels, 0.0)[None, :]
        for first in range(0, inputs, INPUTS):
            inner = first + tl.arange(0, INPUTS)
            h = load_tile(h_pointer, rows, inner, row_count, inputs)
            v = load_tile(weights + k * channels * inputs, columns, inner, channels, inputs)
            x = matmul(h, tl.trans(v.to(h.dtype)), x)
    store_tile(x_pointer, rows, columns, row_count, channels, x)
    store_tile(slope_pointer, rows, columns, row_count, channels, dx_dt * dt_du)


@triton.jit(do_not_specialize=["row_count", "order"])
def input_gradient(
    u_pointer: Value, g_pointer: Value, weights: Value, slope_pointer: Value, dh_pointer: Value,
    row_count: Value, channels: Value, inputs: Value, order: Value, BOUND: tl.constexpr,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr, INPUTS: tl.constexpr, H_IS_U: tl.constexpr,
) -> None:  # fmt: skip
    """dh = sum_k (g * t^k) V_k. Where h is u itself, the path through t is added: g * slope."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    inner = tl.program_id(1) * INPUTS + tl.arange(0, INPUTS)
    dh = tl.zeros((ROWS, INPUTS), tl.float32)
    for first in range(0, channels, CHANNELS):
        columns = first + tl.arange(0, CHANNELS)
        u = load_tile(u_pointer, rows, columns, row_count, channels)
        t, _ = bounded(u, BOUND)
        da = load_tile(g_pointer, rows, columns, row_count, channels).to(tl.float32)
        for k in range(order + 1):
            v = load_tile(weights + k * channels * inputs, columns, inner, channels, inputs)
            dh = matmul(da.to(u.dtype), v.to(u.dtype), dh)
            da *= t
    if H_IS_U:
        g = load_tile(g_pointer, rows, inner, row_count, inputs).to(tl.float32)
        dh += g * load_tile(slope_pointer, rows, inner, row_count, inputs).to(tl.float32)
    store_tile(dh_pointer, rows, inner, row_count, inputs, dh)


@triton.jit(do_not_specialize=["row_count", "order"])
def weight_gradient(
    u_pointer: Value, g_pointer: Value, h_pointer: Value, partials: Value, row_count: Value,
    channels: Value, inputs: Value, order: Value, BOUND: tl.constexpr, ROWS: tl.constexpr,
    CHANNELS: tl.constexpr, INPUTS: tl.constexpr,
) -> None:  # fmt: skip
    """dV_k = (g * t^k)' h and db_k = sum(g * t^k), over one share of the rows; the host adds the shares."""
    share, k = tl.program_id(0), tl.program_id(1)
    input_tiles = tl.cdiv(inputs, INPUTS)
    columns = tl.program_id(2) // input_tiles * CHANNELS + tl.arange(0, CHANNELS)
    inner = tl.program_id(2) % input_tiles * INPUTS + tl.arange(0, INPUTS)
    dv = tl.zeros((CHANNELS, INPUTS), tl.float32)
    db = tl.zeros((ROWS, CHANNELS), tl.float32)
    for first in range(share * ROWS, row_count, tl.num_programs(0) * ROWS):
        rows = first + tl.arange(0, ROWS)
        t, _slope = bounded(load_tile(u_pointer, rows, columns, row_count, channels), BOUND)
        da = load_tile(g_pointer, rows, columns, row_count, channels).to(tl.float32)
        for _power in range(k):
            da *= t
        h = load_tile(h_pointer, rows, inner, row_count, inputs)
        dv = matmul(tl.trans(da.to(h.dtype)), h, dv)
        db += da
    weight_count = (order + 1) * channels * inputs
    partials += share * (weight_count + (order + 1) * channels)
    store_tile(partials + k * channels * inputs, columns, inner, channels, inputs, dv)
    if tl.program_id(2) % input_tiles == 0:
        tl.store(partials + weight_count + k * channels + columns, tl.sum(db, 0), columns < channels)
