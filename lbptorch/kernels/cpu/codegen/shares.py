"""The loop that turns int32 counts into float32 shares, where they lie."""

from typing import Any, NamedTuple

from llvmlite import ir

from lbptorch.kernels.cpu.codegen.vectors import element, load, looping, place, splat, store, total
from lbptorch.kernels.cpu.machine import BYTE, INDEX, QUAD, compiled

_REAL = element("float32")


class Arguments(NamedTuple):
    counts: Any  # the address of an image's
    histograms: Any
    cells: Any  # of each histogram
    normalized: Any  # the address of a bool for each histogram; the others keep their counts, as floats


@compiled(Arguments)
def dividing(builder: Any, given: Arguments, bins: int) -> None:
    """The last vector of a row overlaps the one before."""
    lanes = 32 if bins >= 128 else min(bins, 8)
    kind, whole = ir.VectorType(QUAD, lanes), (bins - 1) // lanes * lanes
    is_own = kind([-1 * (bins - lanes + lane >= whole) for lane in range(lanes)])

    def divide(counts: Any, pointer: Any) -> None:
        store(builder, builder.fdiv(builder.sitofp(counts, divisors.type), divisors), pointer)

    with looping(builder, INDEX(0), given.histograms, 1, []) as histogram:
        is_normalized = builder.zext(load(builder, place(builder, given.normalized, BYTE, histogram), BYTE), QUAD)
        with looping(builder, INDEX(0), given.cells, 1, []) as cell:
            number = builder.add(builder.mul(histogram, given.cells), cell)
            row = place(builder, given.counts, QUAD, builder.mul(number, INDEX(bins)))
            last = load(builder, end := builder.gep(row, [INDEX(bins - lanes)]), kind)
            sums = [builder.and_(last, is_own)]
            if whole:
                with looping(builder, INDEX(0), INDEX(whole), lanes, sums) as index:
                    sums[0] = builder.add(sums[0], load(builder, builder.gep(row, [index]), kind))
            counted = builder.mul(total(builder, sums[0]), is_normalized)
            divisor = builder.select(builder.icmp_signed(">", counted, QUAD(0)), counted, QUAD(1))
            divisors = splat(builder, builder.sitofp(divisor, _REAL), lanes)
            if whole:
                with looping(builder, INDEX(0), INDEX(whole), lanes, []) as index:
                    divide(load(builder, pointer := builder.gep(row, [index]), kind), pointer)
            divide(last, end)
