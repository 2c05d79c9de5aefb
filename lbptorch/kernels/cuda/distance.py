"""Sums over bins of a term of two histograms, in Triton.

A program holds a block of sums in registers and adds one bin's terms at a time, as a matrix product would.
Every pair of rows is summed in the same order, so equal rows give equal sums.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.cuda.columns import unstacked
from lbptorch.kernels.cuda.launch import launch

_BINS = 32
_FEW_ROWS = 4  # for so few of x, reordering y would take longer than the sums


def pair_sums(x: Tensor, y: Tensor, weights: Tensor | None, term: str) -> Tensor:
    """(N, D) and (M, D) to (N, M)."""
    sums = x.new_empty(len(x), len(y))
    means = (x.mean(1), y.mean(1)) if term == "extended_canberra" else (None, None)
    most_rows = (8 if "canberra" in term else 16) // (4 if x.dtype == torch.float64 else 1)  # more would spill
    x_rows = min(triton.next_power_of_2(len(x)), most_rows)
    in_place = len(x) <= _FEW_ROWS and x_rows >= len(x)
    y_rows = 512 if len(y) >= 2048 and not in_place else 128  # four rows or one for each thread
    programs = triton.cdiv(len(x), x_rows) * triton.cdiv(len(y), y_rows)
    # The least bottom of a ratio. Where the bottom is 0 so is the top, and 0/0 is 0.
    floor = torch.finfo(x.dtype).tiny * (1 if term == "chi2" else torch.finfo(x.dtype).eps)
    launch(
        _pair_sums, programs, _by_bin(x, x_rows), y.contiguous() if in_place else _by_bin(y, y_rows), *means, weights,
        sums, len(x), len(y), WIDTH=x.shape[1], TERM=term, FLOOR=floor, X_ROWS=x_rows, Y_ROWS=y_rows, BINS=_BINS,
        IN_PLACE=in_place,
        maxnreg=255 if x.dtype == torch.float64 else None,  # or ptxas spills to reach a round number
    )  # fmt: skip
    return sums


def _by_bin(rows: Tensor, block: int) -> Tensor:
    """(blocks, bins, block), padded with zeros, so that one bin of a block of rows is one coalesced load."""
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[1] % _BINS, 0, -len(rows) % block))
    return padded.unflatten(0, (-1, block)).transpose(1, 2).contiguous()


@triton.jit
def _pair_sums(
    x: tl.tensor,
    y: tl.tensor,
    x_means: tl.tensor,
    y_means: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    x_count: tl.tensor,
    y_count: tl.tensor,
    WIDTH: tl.constexpr,
    TERM: tl.constexpr,
    FLOOR: tl.constexpr,
    X_ROWS: tl.constexpr,
    Y_ROWS: tl.constexpr,
    BINS: tl.constexpr,
    IN_PLACE: tl.constexpr,
) -> None:
    STEPS: tl.constexpr = (WIDTH + BINS - 1) // BINS
    program, x_blocks = tl.program_id(0).to(tl.int64), tl.cdiv(x_count, X_ROWS)
    x_block, y_block = program % x_blocks, program // x_blocks
    down, across = tl.arange(0, X_ROWS)[:, None], tl.arange(0, Y_ROWS)[None, :]
    rows, columns = x_block * X_ROWS + down, y_block * Y_ROWS + across
    sums = tl.zeros([X_ROWS, Y_ROWS], out.dtype.element_ty)
    x += x_block * (STEPS * BINS * X_ROWS) + down
    if IN_PLACE:
        y += tl.minimum(y_block * Y_ROWS + tl.arange(0, Y_ROWS), y_count - 1)[:, None] * WIDTH
    else:
        y += y_block * (STEPS * BINS * Y_ROWS) + across
    offsets, floor = sums, tl.full([], FLOOR, sums.dtype)
    if x_means is not None:
        offsets = tl.load(x_means + rows, rows < x_count, 0) + tl.load(y_means + columns, columns < y_count, 0)
    for step in range(STEPS):
        partial = tl.zeros(sums.shape, sums.dtype)  # short partial sums round less than one long one
        if IN_PLACE:
            for k in tl.static_range(0, BINS, 4):  # a thread loads four bins of its row at once
                bins = step * BINS + k + tl.arange(0, 4)[None, :]
                four = unstacked(tl.load(y + bins, bins < WIDTH, 0))
                for n in tl.static_range(4):
                    pair, place = (tl.load(x + (k + n) * X_ROWS), four[n][None, :]), step * BINS + k + n
                    partial = _added(partial, pair, offsets, floor, weights, place, WIDTH, TERM)
        else:
            for k in tl.range(BINS, loop_unroll_factor=2):
                pair = tl.load(x + k * X_ROWS), tl.load(y + k * Y_ROWS)
                partial = _added(partial, pair, offsets, floor, weights, step * BINS + k, WIDTH, TERM)
            y += BINS * Y_ROWS
        sums += partial
        x += BINS * X_ROWS
    tl.store(out + rows * y_count + columns, sums, mask=(rows < x_count) & (columns < y_count))


@triton.jit
def _added(
    total: tl.tensor,
    pair: tl.tuple,
    offsets: tl.tensor,
    floor: tl.tensor,
    weights: tl.tensor,
    place: tl.tensor,
    WIDTH: tl.constexpr,
    TERM: tl.constexpr,
) -> tl.tensor:
    """``total`` plus the term of one bin."""
    x, y = pair
    if TERM == "minimum":
        term = tl.minimum(x, y)
    elif TERM == "absolute":
        term = tl.abs(x - y)
    elif TERM == "squared":
        term = x - y
    elif TERM == "chi2":
        # Half the instructions of a division. A GPU's root takes subnormals for 0, hence the higher floor.
        term = (x - y) * tl.rsqrt(tl.maximum(x + y, floor))
    elif TERM == "canberra":
        term = tl.abs(x - y) / tl.maximum(tl.abs(x) + tl.abs(y), floor)
    else:
        tl.static_assert(TERM == "extended_canberra")
        term = tl.abs(x - y) / tl.maximum(x + y + offsets, floor)
    IS_ROOT: tl.constexpr = TERM == "squared" or TERM == "chi2"
    if weights is not None:
        weight = tl.load(weights + place, place < WIDTH, 0)
        total = tl.fma(term * term if IS_ROOT else term, weight, total)
    elif IS_ROOT:
        total = tl.fma(term, term, total)
    else:
        total += term
    return total
