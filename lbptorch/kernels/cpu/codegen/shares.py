"""The loop that turns int32 counts into float32 shares, where they lie."""

from typing import Any, NamedTuple

from llvmlite import ir

from lbptorch.kernels.cpu.codegen.vectors import element, load, looping, place, splat, store, total
from lbptorch.kernels.cpu.machine import BYTE, INDEX, QUAD, compiled

_LANES = 16
_REAL = element("float32")


class Arguments(NamedTuple):
    counts: Any  # the address of an image's
    histograms: Any
    cells: Any  # of each histogram
    normalized: Any  # the address of a bool for each histogram; the others keep their counts, as floats


@compiled(Arguments)
def dividing(builder: Any, given: Arguments, bins: int) -> None:
    whole = bins - bins % _LANES
    runs = [(first, last, min(last - first, _LANES)) for first, last in ((0, whole), (whole, bins)) if first < last]
    with looping(builder, INDEX(0), given.histograms, 1, []) as histogram:
        is_normalized = builder.zext(load(builder, place(builder, given.normalized, BYTE, histogram), BYTE), QUAD)
        with looping(builder, INDEX(0), given.cells, 1, []) as cell:
            number, counted = builder.add(builder.mul(histogram, given.cells), cell), QUAD(0)
            row = place(builder, given.counts, QUAD, builder.mul(number, INDEX(bins)))
            for first, last, lanes in runs:
                with looping(builder, INDEX(first), INDEX(last), lanes, sums := [ir.VectorType(QUAD, lanes)(0)]) as at:
                    sums[0] = builder.add(sums[0], load(builder, builder.gep(row, [at]), sums[0].type))
                counted = builder.add(counted, total(builder, sums[0]))
            counted = builder.mul(counted, is_normalized)
            divisor = builder.sitofp(
                builder.select(builder.icmp_signed(">", counted, QUAD(0)), counted, QUAD(1)), _REAL
            )
            for first, last, lanes in runs:
                with looping(builder, INDEX(first), INDEX(last), lanes, []) as at:
                    counts = load(builder, pointer := builder.gep(row, [at]), ir.VectorType(QUAD, lanes))
                    floats = builder.sitofp(counts, ir.VectorType(_REAL, lanes))
                    store(builder, builder.fdiv(floats, splat(builder, divisor, lanes)), pointer)
