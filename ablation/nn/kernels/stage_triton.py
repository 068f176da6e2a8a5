"""Device code of a stage: convolution, activation and pooling.

    u = W * x + b        a_k = V_k u + b_k        y = max over the block of sum_k a_k * bound(u)^k

Narrow layers leave the tensor cores idle, and their time goes into addresses and loads. So a row here
is a block of 2 x 2 pixels, which share one patch and are pooled without leaving their thread.
`block_matrices` lays out the weights for that. Feature maps are (images, height, width, channels),
with zero channels up to a power of two. With no powers the activation is ReLU.

The order is a run-time value. Nothing is atomic: the same input gives the same bits.
"""

import triton
import triton.language as tl
from triton.language import tensor as Value

from ablation.nn.kernels.tiles_triton import bounded, matmul


@triton.jit
def _patches(
    blocks: Value, block_count: Value, entries: Value, BLOCKS: tl.constexpr, MAP: tl.constexpr,
    SIDE: tl.constexpr, PADDING: tl.constexpr,
) -> tuple[Value, Value]:  # fmt: skip
    """Where in a map these entries of each block's patch lie, and whether they do.

    BLOCKS is an image's (down, across), MAP its (height, width, channels). A patch has SIDE x SIDE pixels.
    """
    line, x = blocks // BLOCKS[1], blocks % BLOCKS[1] * 2
    image, y = line // BLOCKS[0], line % BLOCKS[0] * 2
    pixel = entries // MAP[2]
    dy, dx = pixel // SIDE - PADDING, pixel % SIDE - PADDING
    inside = (blocks < block_count)[:, None] & (pixel < SIDE * SIDE)[None, :]
    if PADDING > 0 or 2 * BLOCKS[0] + SIDE - 2 > MAP[0] or 2 * BLOCKS[1] + SIDE - 2 > MAP[1]:
        # Unsigned, what lies before the start is past the end.
        inside &= (y[:, None] + dy[None, :]).to(tl.uint32) < MAP[0]
        inside &= (x[:, None] + dx[None, :]).to(tl.uint32) < MAP[1]
    corner = ((image * MAP[0] + y) * MAP[1] + x) * MAP[2]
    within = (dy * MAP[1] + dx) * MAP[2] + entries % MAP[2]
    return corner[:, None] + within[None, :], inside


@triton.jit
def _matrix(rows: Value, COLUMNS: tl.constexpr) -> Value:
    return rows[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _convolved(
    x: Value, w: Value, blocks: Value, block_count: Value, BLOCKS: tl.constexpr, X: tl.constexpr,
    SIDE: tl.constexpr, PADDING: tl.constexpr, CHANNELS: tl.constexpr, DEPTH: tl.constexpr,
) -> Value:  # fmt: skip
    sums = tl.zeros((blocks.shape[0], 4 * CHANNELS), tl.float32)
    for first in range(0, SIDE * SIDE * X[2], DEPTH):
        entries = tl.multiple_of(first, DEPTH) + tl.arange(0, DEPTH)
        places, inside = _patches(blocks, block_count, entries, BLOCKS, X, SIDE, PADDING)
        sums = matmul(tl.load(x + places, inside, 0.0), tl.load(w + _matrix(entries, 4 * CHANNELS)), sums)
    return sums


@triton.jit
def _store_blocks(
    target: Value, blocks: Value, block_count: Value, tile: Value, BLOCKS: tl.constexpr, MAP: tl.constexpr
) -> None:
    places, inside = _patches(blocks, block_count, tl.arange(0, 4 * MAP[2]), BLOCKS, MAP, 2, 0)
    tl.store(target + places, tile, inside)


@triton.jit
def _stacked(tile: Value, COLUMNS: tl.constexpr) -> Value:
    """Cut into strips, one below the other. Every value stays in its thread."""
    strips = tl.reshape(tile, (tile.shape[0], tile.shape[1] // COLUMNS, COLUMNS))
    return tl.reshape(tl.permute(strips, (1, 0, 2)), (tile.numel // COLUMNS, COLUMNS))


@triton.jit
def _unstacked(tile: Value, ROWS: tl.constexpr) -> Value:
    strips = tl.reshape(tile, (tile.shape[0] // ROWS, ROWS, tile.shape[1]))
    return tl.reshape(tl.permute(strips, (1, 0, 2)), (ROWS, tile.numel // ROWS))


@triton.jit
def _by_pixel(tile: Value) -> Value:
    """(blocks, channels, down, across)."""
    return tl.permute(tl.reshape(tile, (tile.shape[0], 2, 2, tile.shape[1] // 4)), (0, 3, 1, 2))


@triton.jit
def _larger(y: Value, slope: Value, winner: Value) -> tuple[Value, Value, Value]:
    """Along the last axis, of two. NaN wins, or it would hide that a run has diverged."""
    y_0, y_1 = tl.split(y)
    slope_0, slope_1 = tl.split(slope)
    winner_0, winner_1 = tl.split(winner)
    later = (y_1 > y_0) | (y_1 != y_1)
    return tl.where(later, y_1, y_0), tl.where(later, slope_1, slope_0), tl.where(later, winner_1, winner_0)


@triton.jit(do_not_specialize=["block_count"])
def convolution(
    x: Value, w: Value, u: Value, block_count: Value, BLOCKS: tl.constexpr, X: tl.constexpr,
    U: tl.constexpr, SIDE: tl.constexpr, PADDING: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Alone. With W turned by half a circle, this takes du to dx."""
    blocks = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    sums = _convolved(x, w, blocks, block_count, BLOCKS, X, SIDE, PADDING, U[2], DEPTH)
    _store_blocks(u, blocks, block_count, sums, BLOCKS, U)


@triton.jit(do_not_specialize=["block_count", "kept_count", "powers"])
def forward(
    x: Value, w: Value, v: Value, biases: Value, u_pointer: Value, y_pointer: Value, slopes: Value,
    winners: Value, block_count: Value, kept_count: Value, powers: Value, BLOCKS: tl.constexpr,
    X: tl.constexpr, U: tl.constexpr, SIDE: tl.constexpr, PADDING: tl.constexpr, POOL: tl.constexpr,
    BOUND: tl.constexpr, STRIP: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Writes y. For the blocks that are kept also u, the winners, and dy/du with the coefficients fixed."""
    blocks, strip = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, STRIP)
    sums = _convolved(x, w, blocks, block_count, BLOCKS, X, SIDE, PADDING, U[2], DEPTH)
    sums += tl.load(biases + tl.arange(0, 4 * U[2]) % STRIP)[None, :]
    if powers == 0:
        y, slope = tl.where(sums < 0, 0.0, sums), tl.where(sums > 0, 1.0, 0.0)
    else:
        u = sums.to(x.dtype.element_ty)
        _store_blocks(u_pointer, blocks, kept_count, u, BLOCKS, U)
        u = _stacked(u, STRIP)
        t, dt_du = bounded(u, BOUND)
        value, rise = tl.zeros(u.shape, tl.float32), tl.zeros(u.shape, tl.float32)
        for done in range(powers):  # Horner's rule, for the value and the derivative at once
            k = powers - 1 - done
            rise = rise * t + value
            value = value * t + tl.load(biases + (1 + k) * STRIP + strip)[None, :]
            value = matmul(u, tl.trans(tl.load(v + _matrix(k * STRIP + strip, STRIP))), value)
        y, slope = _unstacked(value, ROWS), _unstacked(rise * dt_du, ROWS)

    if POOL == 1:
        _store_blocks(y_pointer, blocks, block_count, y, BLOCKS, U)
        _store_blocks(slopes, blocks, kept_count, slope, BLOCKS, U)
    else:
        pixels = tl.broadcast_to(tl.reshape(tl.arange(0, 4), (1, 1, 2, 2)), (ROWS, U[2], 2, 2))
        in_line, line_slope, line_winner = _larger(_by_pixel(y), _by_pixel(slope), pixels)
        largest, its_slope, winner = _larger(in_line, line_slope, line_winner)
        places = _matrix(blocks, U[2])
        tl.store(y_pointer + places, largest, (blocks < block_count)[:, None])
        tl.store(slopes + places, its_slope, (blocks < kept_count)[:, None])
        tl.store(winners + places, winner, (blocks < kept_count)[:, None])


@triton.jit(do_not_specialize=["pixel_count", "powers"])
def activation_gradient(
    g_pointer: Value, u_pointer: Value, slopes: Value, winners: Value, v: Value, du_pointer: Value,
    partials: Value, pixel_count: Value, powers: Value, U: tl.constexpr, POOL: tl.constexpr,
    BOUND: tl.constexpr, STRIP: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes du, and these strips' share of dV_k = (g * t^k)' u, db and db_k."""
    places, strip = _matrix(tl.program_id(0) * ROWS + tl.arange(0, ROWS), STRIP), tl.arange(0, STRIP)
    pixel = places // U[2]
    inside = pixel < pixel_count
    if POOL == 1:
        g = tl.load(g_pointer + places, inside, 0.0)
        slope = tl.load(slopes + places, inside, 0.0)
    else:
        line, x = pixel // U[1], pixel % U[1]
        pooled = (line // 2 * (U[1] // 2) + x // 2) * U[2] + places % U[2]
        has_won = tl.load(winners + pooled, inside, 0) == line % 2 * 2 + x % 2
        g = tl.where(has_won, tl.load(g_pointer + pooled, inside, 0.0), 0.0)
        slope = tl.load(slopes + pooled, inside, 0.0)
    da = g.to(tl.float32)
    du = da * slope.to(tl.float32)
    dv = partials + tl.program_id(0) * (powers * STRIP + powers + 1) * STRIP
    db = dv + powers * STRIP * STRIP

    if powers > 0:
        u = tl.load(u_pointer + places, inside, 0.0)
        t, _ = bounded(u, BOUND)
        zeros, ones = tl.zeros((STRIP, STRIP), tl.float32), tl.full(u.shape, 1.0, u.dtype)
        for k in range(powers):
            rounded, v_k = da.to(u.dtype), _matrix(k * STRIP + strip, STRIP)
            du = matmul(rounded, tl.load(v + v_k), du)
            tl.store(dv + v_k, matmul(tl.trans(rounded), u, zeros))
            # Tensor cores add up a column sooner than threads that must meet.
            db_k = db + (1 + k) * STRIP + strip[:, None] + strip[None, :]
            tl.store(db_k, matmul(tl.trans(rounded), ones, zeros), strip[None, :] == 0)
            da *= t
    tl.store(db + strip, tl.sum(du, 0))
    tl.store(du_pointer + places, du, inside)


@triton.jit(do_not_specialize=["block_count"])
def weight_gradient(
    x: Value, du: Value, partials: Value, block_count: Value, BLOCKS: tl.constexpr, X: tl.constexpr,
    U: tl.constexpr, SIDE: tl.constexpr, PADDING: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """DEPTH rows of dW = patches' du, over one share of the blocks; the host adds the shares."""
    share, entries = tl.program_id(1), tl.program_id(0) * DEPTH + tl.arange(0, DEPTH)
    dw = tl.zeros((DEPTH, 4 * U[2]), tl.float32)
    for first in range(share * ROWS, block_count, tl.num_programs(1) * ROWS):
        blocks = first + tl.arange(0, ROWS)
        in_x, is_in_x = _patches(blocks, block_count, entries, BLOCKS, X, SIDE, PADDING)
        in_u, is_in_u = _patches(blocks, block_count, tl.arange(0, 4 * U[2]), BLOCKS, U, 2, 0)
        dw = matmul(tl.trans(tl.load(x + in_x, is_in_x, 0.0)), tl.load(du + in_u, is_in_u, 0.0), dw)
    tl.store(partials + _matrix(share * tl.num_programs(0) * DEPTH + entries, 4 * U[2]), dw)
