"""The compiled loops of soft LBP, for one pair of planes in one tile. Both take the same arguments:

``centres, plane``
    the addresses of the first centre, and of the first pixel of the neighbours' plane
``taps, weights, logit``
    the addresses of a tiling's tables, and of the gain and the lean that make a logit of a difference
``keep, length``
    the address of a byte for each pixel, which is 255 if it is counted and 0 if not, and how many there are
``work``
    the address of ``work_bytes``
``bins``
    the address of the counts, or of their gradients
``shift, of_lean``
    how many bytes from each pixel its gradient is added, and the address where that of the lean is stored
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir

from lbptorch._utils.once import once
from lbptorch.kernels.cpu.codegen.rows import Rows, without_denormals
from lbptorch.kernels.cpu.codegen.vectors import load, looping, place, store
from lbptorch.kernels.cpu.machine import BYTE, INDEX, QUAD, Function
from lbptorch.patterns.halves import Bits, halves_of, listed_codes
from lbptorch.patterns.mapping import bin_count
from lbptorch.patterns.neighbourhood import WEIGHT_BITS

T = TypeVar("T")

_CODES_AT_ONCE, _HALVES_AT_ONCE, _BITS_IN_REGISTERS = 12, 4, 4  # whose sums and products fit 16 registers


class _Part(NamedTuple):
    """Some bits of a code. It names the row of their chance."""

    start: int
    bits: Bits

    @property
    def halves(self) -> tuple["_Part", "_Part"]:
        first, second = halves_of(self.bits)
        return _Part(self.start, first), _Part(self.start + len(first), second)


class SoftLoop(Function):
    """``interpolated`` says for each neighbour whether it lies between pixels."""

    def __init__(self, mapping: str, ring: tuple[int, ...], interpolated: tuple[bool, ...], dtype: str) -> None:
        super().__init__(11)
        self.centres, self.plane, self.taps, self.weights, self.logit, self.keep, self.length = self.arguments[:7]
        work, self.bins, self.shift, self.of_lean = self.arguments[7:]
        self.ring, self.interpolated, self.bin_count = ring, interpolated, bin_count(mapping, len(ring))
        self.codes = {_Part(0, bits): number for bits, number in listed_codes(mapping, ring).items()}
        self.rows = Rows(self.builder, dtype, work)
        self.sides = _sides(self.codes)
        with without_denormals(self.builder):
            self._write()
        self.work_bytes = self.rows.work_bytes
        self.compile()
        del self.rows

    def _write(self) -> None:
        raise NotImplementedError

    def _chances(self, first: Any) -> None:
        """Of every bit, and of the halves of the codes."""
        for start in range(len(self.ring)):
            self._bit(start, first)
        for halves in self.sides:
            self._parts(halves)

    def _parts(self, parts: list[_Part]) -> None:
        """Of one start and length. Only long ones store the chances of their own halves."""
        rows, length = self.rows, len(parts[0].bits)
        for halves in _sides(parts) if length > _BITS_IN_REGISTERS else ():
            self._parts(halves)

        def chance(part: _Part) -> Any:
            if not part.bits:
                return rows.kind(1.0)
            is_stored = len(part.bits) == 1 or len(part.bits) < length > _BITS_IN_REGISTERS
            return rows[part] if is_stored else self.builder.fmul(*map(chance, part.halves))

        for some in _groups(parts, 32) if length != 1 else ():
            with rows.loop():
                for part in some:
                    rows[part] = chance(part)

    def _bit(self, start: int, first: Any) -> None:
        rows, builder = self.rows, self.builder
        (corner, _), *others = self._corners(start, self.plane, first)
        centres, to_exponent = place(builder, self.centres, rows.real, first), rows.real(-math.log2(math.e))
        gain, lean = (builder.fmul(self._element(self.logit, rows.real, number), to_exponent) for number in (0, 1))
        with rows.loop(2):  # whose long chains of instructions overlap
            step = builder.fsub(pixel := rows.at(corner), rows.at(centres))
            for other, weight in others:  # from differences, so that a flat area stays exactly flat
                step = rows.multiply_add(builder.fsub(rows.at(other), pixel), rows.splat(weight), step)
            odds = rows.power_of_two(rows.multiply_add(step, rows.splat(gain), rows.splat(lean)))
            # A pixel that does not count has no chance of either value of its first bit, and so of any code.
            one = builder.fdiv(rows.kind(1.0) if start else self._kept(first), builder.fadd(odds, rows.kind(1.0)))
            rows[_Part(start, (0,))], rows[_Part(start, (1,))] = builder.fmul(odds, one), one

    def _kept(self, first: Any) -> Any:
        builder, kind = self.builder, ir.VectorType(BYTE, self.rows.kind.count)
        marks = load(builder, place(builder, self.keep, BYTE, builder.add(first, self.rows.index)), kind)
        return builder.uitofp(builder.and_(marks, kind(1)), self.rows.kind)

    def _corners(self, start: int, plane: Any, first: Any) -> list[tuple[Any, Any]]:
        """Where the pixels of a neighbour lie, and their weights."""
        builder, real, point = self.builder, self.rows.real, self.ring[start]
        entries = range(4 * point, 4 * point + (4 if self.interpolated[point] else 1))
        places = [place(builder, plane, real, builder.add(first, self._element(self.taps, INDEX, n))) for n in entries]
        wholes = [builder.sitofp(self._element(self.weights, QUAD, entry), real) for entry in entries[1:]]
        weights = [builder.fmul(whole, real(2.0**-WEIGHT_BITS)) for whole in wholes]
        return list(zip(places, [reduce(builder.fsub, weights, real(1.0)), *weights], strict=True))

    def _element(self, address: Any, kind: Any, index: int) -> Any:
        return load(self.builder, place(self.builder, address, kind, INDEX(index)), kind)


class _Forward(SoftLoop):
    def _write(self) -> None:
        rows, builder = self.rows, self.builder
        sums, zero = rows.slots("sums", self.bin_count), rows.register(None)
        with looping(builder, INDEX(0), INDEX(self.bin_count), 1, []) as number:
            builder.store(zero, builder.gep(sums, [number]))
        with rows.runs(self.length) as first:
            self._chances(first)
            # Codes that differ only in the last bit of their first half come together, and share their loads.
            in_tiles = sorted(self.codes, key=lambda code: (code.halves[0].bits[:-1], code.halves[1]))
            for codes in _groups(in_tiles, _CODES_AT_ONCE):
                with rows.loop(1, own := [zero] * len(codes)):
                    for number, (left, right) in enumerate(code.halves for code in codes):
                        own[number] = rows.multiply_add(rows[left], rows[right], own[number])
                for code, total in zip(codes, own, strict=True):
                    slot = builder.gep(sums, [INDEX(self.codes[code])])
                    builder.store(builder.fadd(builder.load(slot), total), slot)
        with looping(builder, INDEX(0), INDEX(self.bin_count), 1, []) as number:
            total = rows.total(builder.load(builder.gep(sums, [number])))
            store(builder, total, place(builder, self.bins, rows.real, number))


class _Backward(SoftLoop):
    def _write(self) -> None:
        rows, builder = self.rows, self.builder
        builder.store(rows.register(None), of_lean := rows.slots("lean", 1))
        with rows.runs(self.length) as first:
            self._chances(first)
            for side, halves in enumerate(self.sides):
                self._weigh(side)
                self._slopes(halves)
            for start in range(len(self.ring)):
                for corner, weight in self._corners(start, builder.add(self.plane, self.shift), first):
                    with rows.loop(4):  # in one loop for all corners, loads would wait for overlapping stores
                        rows.add_at(corner, builder.fmul(rows["slope", start], rows.splat(weight)))
            centres = place(builder, builder.add(self.centres, self.shift), rows.real, first)
            with rows.loop(1, total := [builder.load(of_lean)]):
                slopes = reduce(builder.fadd, [rows["slope", start] for start in range(len(self.ring))])
                rows.add_at(centres, builder.fneg(slopes))
                total[0] = builder.fadd(total[0], slopes)
            builder.store(total[0], of_lean)
        store(builder, rows.total(builder.load(of_lean)), place(builder, self.of_lean, rows.real, INDEX(0)))

    def _weigh(self, side: int) -> None:
        """For each half on this side: the chances of the codes that have it, times their gradients."""
        rows, pairs = self.rows, sorted((code.halves[1 - side], code.halves[side], code) for code in self.codes)
        for halves in _groups(self.sides[side], _HALVES_AT_ONCE):
            sums: dict[_Part, Any] = {}
            with rows.loop(2):
                for other, half, code in pairs:
                    if half in halves:
                        gradient = rows.splat(self._element(self.bins, rows.real, self.codes[code]))
                        sums[half] = rows.multiply_add(gradient, rows[other], sums.get(half))
                for half, total in sums.items():
                    rows["weighed", half.bits] = self.builder.fmul(total, rows[half])

    def _slopes(self, halves: list[_Part]) -> None:
        """The gradients of the logits. A code's chance changes with one by itself × (its bit - the bit's chance)."""
        rows, builder, (start, bits) = self.rows, self.builder, halves[0]
        with_one: dict[int, Any] = {}

        def total(alike: list[Bits], depth: int) -> Any:
            """Of the halves that begin with the same ``depth`` bits."""
            if depth == len(bits):
                return rows["weighed", alike[0]]
            sums = {bit: total(list(own), depth + 1) for bit, own in groupby(alike, itemgetter(depth))}
            if 1 in sums:
                with_one[depth] = builder.fadd(with_one[depth], sums[1]) if depth in with_one else sums[1]
            return reduce(builder.fadd, sums.values())

        with rows.loop():
            less = builder.fneg(total([half.bits for half in halves], 0))
            for depth, own in with_one.items():
                rows["slope", start + depth] = rows.multiply_add(less, rows[_Part(start + depth, (1,))], own)


@once
def soft_loop(is_backward: bool, *settings: Any) -> SoftLoop:
    return (_Backward if is_backward else _Forward)(*settings)


def _sides(parts: Iterable[_Part]) -> list[list[_Part]]:
    """Their distinct first halves, and their second ones."""
    return [sorted(set(side)) for side in zip(*[part.halves for part in parts], strict=True)]


def _groups(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[first : first + size] for first in range(0, len(items), size)]
