"""Matrix operations that torch lacks, or does with more work than they need."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.devices import CPU
from lbptorch.functional.labels import sent

# Rows in a block. A GPU takes all at once, since launching costs it more than the work that blocks save.
_PRODUCT_BLOCK, _BLOCK = 192, 96
_KRYLOV_BLOCKS = 4  # for as many vectors as there are axes wanted
_FIRST_CHECK, _MOST_RESIDUAL = 3, 0.03  # in such numbers of vectors; and relative to each axis's sum of squares
_EXACT_UP_TO = 8  # times the axes wanted


def add_products(total: Tensor, rows: Tensor) -> Tensor:
    """Add ``rows @ rows.T`` to ``total``. It is symmetric, so only about half of it is multiplied out."""
    step = _PRODUCT_BLOCK if rows.is_cpu else len(rows)
    for start in range(0, len(rows), step):
        block = rows[start : start + step] @ rows[: start + step].T
        total[start : start + step, : start + step] += block
        total[:start, start : start + step] += block[:, :start].T
    return total


def products(rows: Tensor) -> Tensor:
    """``rows @ rows.T``."""
    return add_products(rows.new_zeros(len(rows), len(rows)), rows)


def square_distances(inner: Tensor, own: Tensor, theirs: Tensor) -> Tensor:
    """From the inner products of two sets of rows, which it overwrites, and the square length of each row."""
    return inner.mul_(-2).add_(theirs).add_(own[:, None]).relu_()


def square_distances_among(rows: Tensor) -> Tensor:
    inner = products(rows)
    squares = inner.diagonal().clone()
    return square_distances(inner, squares, squares)


def narrowing(*fixed: Tensor) -> Callable[[Tensor], Tensor]:
    """A map to fewer columns that keeps a row's length, and its inner products with the rows of the ``fixed`` matrices.

    The columns in which those are all zero become one. Many bins of joint histograms are never used.
    """
    is_unused = torch.stack([matrix.abs().amax(0) for matrix in fixed if len(matrix)]).amax(0) == 0
    if 8 * is_unused.sum() < len(is_unused):
        return lambda rows: rows
    picked, merged = F.pad((~is_unused).nonzero()[:, 0], (0, 1)), is_unused.to(fixed[0].dtype)

    def narrow(rows: Tensor) -> Tensor:
        narrowed = rows.index_select(1, picked)
        narrowed[:, -1] = torch.mv(rows.square(), merged).sqrt_()
        return narrowed

    return narrow


def cholesky_(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The lower factor of a symmetric matrix, which it may overwrite, and whether there is one.

    It does not wait for a GPU to tell. On the CPU, it works in place, since torch's copies take long.
    """
    if not matrix.is_cpu:
        lower, failure = torch.linalg.cholesky_ex(matrix)
        return lower, failure == 0
    for start in range(0, len(matrix), _BLOCK):
        own, after = slice(start, start + _BLOCK), slice(start + _BLOCK, None)
        matrix[start:, own].addmm_(matrix[start:, :start], matrix[own, :start].T, alpha=-1)
        matrix[own, own], failure = torch.linalg.cholesky_ex(matrix[own, own])
        if failure:
            break
        matrix[after, own] = torch.linalg.solve_triangular(matrix[own, own], matrix[after, own].T, upper=False).T
        matrix[own, after] = 0
    return matrix, failure == 0


def solve_with(lower: Tensor, values: Tensor) -> Tensor:
    """As ``torch.cholesky_solve``, which would copy the factor."""
    halfway = torch.linalg.solve_triangular(lower, values, upper=False)
    return torch.linalg.solve_triangular(lower.T, halfway, upper=True)


def inverse_of_lower(lower: Tensor) -> Tensor:
    """The inverse of a lower triangular matrix. Inverting it by halves skips most of the zeros."""
    inverse = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)

    def fill(part: Tensor, out: Tensor) -> None:
        if len(part) <= _BLOCK or not part.is_cpu:
            out.copy_(torch.linalg.solve_triangular(part, out, upper=False))
            return
        half = len(part) // 2
        fill(part[:half, :half], out[:half, :half])
        fill(part[half:, half:], out[half:, half:])
        out[half:, :half].addmm_(out[half:, half:], part[half:, :half] @ out[:half, :half], alpha=-1)

    fill(lower, inverse)
    return inverse


def random_mixes(count: int, rows: Tensor) -> Tensor:
    """(len(rows), count) normal weights: the same on every device, whatever the global seed."""
    weights = torch.randn(len(rows), count, generator=torch.Generator().manual_seed(0), device=CPU)
    return sent(weights.to(rows.dtype), rows.device)


def principal_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Up to ``count`` unit axes along which the rows have the largest sums of squares, and those sums, largest first.

    A small matrix is decomposed whole. Of a large one, only the leading axes are sought.
    """
    if min(rows.shape) > _EXACT_UP_TO * count and (found := _by_lanczos(rows, count)) is not None:
        return found
    if len(rows) >= rows.shape[1]:
        return _leading(products(rows.T), count)
    mixes, squares = _leading(products(rows), count)
    return F.normalize(mixes @ rows), squares


def _leading(symmetric: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The eigenvectors, as rows, and the float64 eigenvalues, largest first."""
    values, vectors = torch.linalg.eigh(symmetric.double())
    return vectors[:, -count:].T.flip(0).to(symmetric.dtype), values[-count:].flip(0)


def _by_lanczos(rows: Tensor, count: int) -> tuple[Tensor, Tensor] | None:
    """By block Lanczos: a basis grows until the axes found in it are eigenvectors. None if it grows too large."""
    step = -(-max(count, 32) // _KRYLOV_BLOCKS)
    basis, images = rows.new_empty(2, min(rows.shape) // 2, rows.shape[1])
    block, next_check = random_mixes(step, rows).T @ rows, _FIRST_CHECK * _KRYLOV_BLOCKS * step
    for end in range(step, len(basis) + 1, step):
        earlier = basis[: end - step]
        for _ in range(2):  # where a block adds little that is new, rounding defeats a single pass
            block = torch.linalg.qr(torch.addmm(block, block @ earlier.T, earlier, alpha=-1).T).Q.T
        basis[end - step : end] = block
        images[end - step : end] = block = (block @ rows.T) @ rows
        if end >= next_check:
            mixes, squares = _leading(basis[:end] @ images[:end].T, count)
            axes = mixes @ basis[:end]
            residuals = (mixes @ images[:end] - axes * squares[:, None].to(axes.dtype)).norm(dim=1)
            if (residuals <= _MOST_RESIDUAL * squares.maximum(1e-6 * squares[0])).all():
                return axes, squares
            next_check = end * 3 // 2
    return None
