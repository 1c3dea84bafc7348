"""The device code. Each program takes OWN points, and goes over a range of the other side's, STEP at a time.

K is symmetric, so Kᵀ is the same product with the sides exchanged. Points come in blocks of BLOCK, and θ is 0 on
the last one's padding. Each range writes its own sums, so results do not depend on the order of the programs.
With HELD, the loop over the inputs is unrolled, which lets a program load its own points once.
SHAPE is (b, c₁, c₂): K is 2^(−b r²) for the Gaussian kind, and (1 + c₁r + c₂r²) 2^(−b r) for the Matérn kinds.
"""

import triton
import triton.language as tl

from basisfit.accumulate.kernel.gpu import points as layout

BLOCK, SLAB, UNIT = tl.constexpr(layout.BLOCK), tl.constexpr(layout.SLAB), tl.constexpr(layout.UNIT)


@triton.jit
def _radial(squares, KIND: tl.constexpr, SHAPE: tl.constexpr):
    """A stationary kernel at these r². In float32, the power of 2 and the root are one instruction each."""
    if KIND == "gaussian":
        values = tl.exp2(squares * -SHAPE[0])
    else:
        r = tl.sqrt(tl.minimum(tl.abs(squares), 1e12))
        values = tl.exp2(r * -SHAPE[0])
        if KIND != "exponential":
            values *= 1 + r * (SHAPE[1] + r * SHAPE[2])
    return values


@triton.jit
def _point(blocks, index, PLANES: tl.constexpr, WIDTH: tl.constexpr):
    """Where a point starts in an array of (blocks × PLANES × BLOCK × WIDTH)."""
    index = tl.cast(index, tl.uint32)
    return blocks + (index // BLOCK).to(tl.int64) * (PLANES * BLOCK * WIDTH) + index % BLOCK * WIDTH


@triton.jit
def _with_input(total, x, z, KIND: tl.constexpr, DEGREE: tl.constexpr):
    if KIND == "polynomial":
        total += x * z
    elif KIND == "product":
        series = x * z + 1
        for _ in range(DEGREE - 1):
            series = series * (x * z) + 1
        total *= series
    else:
        total += (x - z) * (x - z)
    return total


@triton.jit
def _values(
    a, b, INPUTS: tl.constexpr, KIND: tl.constexpr, SHAPE: tl.constexpr, DEGREE: tl.constexpr, HELD: tl.constexpr
):  # fmt: skip
    """K between a column and a row of pointers to points."""
    total = tl.full((a.shape[0], b.shape[1]), KIND == "polynomial" or KIND == "product", a.dtype.element_ty)
    if HELD:
        for k in tl.static_range(INPUTS):
            total = _with_input(total, tl.load(a + k * BLOCK), tl.load(b + k * BLOCK), KIND, DEGREE)
    else:
        for k in tl.range(INPUTS, loop_unroll_factor=4):
            total = _with_input(total, tl.load(a + k * BLOCK), tl.load(b + k * BLOCK), KIND, DEGREE)
    values = total
    if KIND == "polynomial":
        for _ in range(DEGREE - 1):
            values *= total
    elif KIND != "product":
        values = _radial(total, KIND, SHAPE)
    return values


@triton.jit
def fill(
    points, centres, out, columns,
    INPUTS: tl.constexpr, KIND: tl.constexpr, SHAPE: tl.constexpr, DEGREE: tl.constexpr,
    OWN: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """out[i, j] = K(point i, centre j)."""
    i = tl.program_id(0) * OWN + tl.arange(0, OWN)[:, None]
    j = tl.program_id(1) * STEP + tl.arange(0, STEP)[None, :]
    a, b = _point(points, i, INPUTS, 1), _point(centres, j, INPUTS, 1)
    tl.store(out + i.to(tl.int64) * columns + j, _values(a, b, INPUTS, KIND, SHAPE, DEGREE, False))


@triton.jit
def product(
    points, others, theta, out, rows, columns, reach,
    INPUTS: tl.constexpr, KIND: tl.constexpr, SHAPE: tl.constexpr, DEGREE: tl.constexpr,
    OWN: tl.constexpr, STEP: tl.constexpr, HELD: tl.constexpr,
):  # fmt: skip
    """out[range] = K(points, the `reach` others in that range) θ."""
    own, first = tl.program_id(0) * OWN, tl.program_id(1) * reach
    a = _point(points, own, INPUTS, 1) + tl.arange(0, OWN)[None, :]
    step, total = tl.arange(0, STEP)[:, None], tl.zeros((OWN,), tl.float64)
    for start in range(first, tl.minimum(first + reach, columns), BLOCK):
        # Summing each block apart keeps the rounding of long sums small.
        b, part = _point(others, start, INPUTS, 1) + step, tl.zeros((OWN,), a.dtype.element_ty)
        for j in range(0, BLOCK, STEP):
            values = _values(b + j, a, INPUTS, KIND, SHAPE, DEGREE, HELD)
            part += tl.sum(values * tl.load(theta + start + j + step), axis=0)
        total += part.to(tl.float64)
    tl.store(out + tl.program_id(1) * rows + own + tl.arange(0, OWN), total)


@triton.jit
def _inner(a, b, held, FIRST: tl.constexpr, LAST: tl.constexpr, HELD: tl.constexpr):
    """Inner products over these slabs. With HELD, b's are already loaded."""
    total = tl.zeros((a.shape[0], b.shape[1]), tl.float32)
    if HELD:
        for k in tl.static_range(FIRST, LAST):
            total = tl.dot(tl.load(a + k * BLOCK * SLAB), held[k], total)
    else:
        for k in range(FIRST, LAST):
            total = tl.dot(tl.load(a + k * BLOCK * SLAB), tl.load(b + k * BLOCK * SLAB), total)
    return total


@triton.jit
def split_product(
    points, others, theta, out, rows, columns, reach,
    COARSE: tl.constexpr, SLABS: tl.constexpr, KIND: tl.constexpr, SHAPE: tl.constexpr,
    OWN: tl.constexpr, STEP: tl.constexpr, HELD: tl.constexpr,
):  # fmt: skip
    """`product` on the tensor cores, for split points. The first COARSE of their slabs are the coarse ones."""
    own, first, slab = tl.program_id(0) * OWN, tl.program_id(1) * reach, tl.arange(0, SLAB)
    b = _point(points, own, SLABS, SLAB) + tl.arange(0, OWN)[None, :] * SLAB + slab[:, None]
    held = ()
    for k in tl.static_range(SLABS * HELD):  # Loaded here, they go to shared memory only once.
        held += (tl.load(b + k * BLOCK * SLAB),)
    step, total = tl.arange(0, STEP), tl.zeros((STEP, OWN), tl.float32)
    for start in tl.range(first, tl.minimum(first + reach, columns), STEP, num_stages=3 if HELD else 1):
        factors = tl.load(theta + tl.multiple_of(start, STEP) + step)
        a = _point(others, start, SLABS, SLAB) + step[:, None] * SLAB + slab[None, :]
        # Triton would fold a plain sum into the coarse product, which would then round.
        squares = tl.fma(_inner(a, b, held, COARSE, SLABS, HELD), UNIT, _inner(a, b, held, 0, COARSE, HELD))
        total += _radial(squares, KIND, SHAPE) * factors[:, None]
    tl.store(out + tl.program_id(1) * rows + own + tl.arange(0, OWN), tl.sum(total, axis=0).to(tl.float64))
