"""Sums of terms with fractions for factors, which stay exact until they are compared."""

import math
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from lbptorch.engine import terms
from lbptorch.engine.terms import Term


class Linear(NamedTuple):
    factors: dict[Term, Fraction]
    constant: Fraction = Fraction(0)

    @classmethod
    def of(cls, term: Term, factor: Fraction | int = 1) -> "Linear":
        return cls({}, term.low * Fraction(factor)) if term.is_number else cls({term: Fraction(factor)})

    @property
    def denominator(self) -> int:
        return math.lcm(self.constant.denominator, *[factor.denominator for factor in self.factors.values()])

    def scaled(self, factor: Fraction | int) -> "Linear":
        return Linear({term: own * factor for term, own in self.factors.items() if factor}, self.constant * factor)

    def sides(self, denominator: int) -> tuple[Term, Term]:
        """What is added and what is taken away, in units of ``1 / denominator``."""
        alike = defaultdict(list)  # terms are added before they are multiplied, while they are narrow
        for term, factor in [*self.factors.items(), (terms.number(1), self.constant)]:
            alike[int(factor * denominator)].append(term)
        sums = [terms.number(0), terms.number(0)]
        for whole, parts in alike.items():
            sums[whole < 0] = terms.add(sums[whole < 0], terms.times(reduce(terms.add, parts), abs(whole)))
        return sums[0], sums[1]

    def numerator(self, denominator: int) -> Term:
        return terms.subtract(*self.sides(denominator))

    def shifted(self, rows: int = 0, columns: int = 0) -> "Linear":
        term, unit = self.as_one_term()
        return total([Linear.of(terms.shifted(term, rows, columns), unit), Linear({}, self.constant)])

    def as_one_term(self) -> tuple[Term, Fraction]:
        """All but the constant, as a term and a positive factor."""
        varying = Linear(self.factors)
        common = math.gcd(*[int(factor * varying.denominator) for factor in self.factors.values()])
        unit = Fraction(common or 1, varying.denominator)
        return varying.scaled(1 / unit).numerator(1), unit


def total(parts: Iterable[Linear]) -> Linear:
    factors: dict[Term, Fraction] = defaultdict(Fraction)
    constant = Fraction(0)
    for part in parts:
        constant += part.constant
        for term, factor in part.factors.items():
            factors[term] += factor
    return Linear({term: factor for term, factor in factors.items() if factor}, constant)


def common_denominator(values: Iterable[Linear]) -> int:
    return math.lcm(*[value.denominator for value in values])


def at_least(left: Linear, right: Linear) -> Term:
    """The finer side is rounded to the units of the other where that is cheap, which changes no answer."""
    if not (difference := total([left, right.scaled(-1)])).factors:
        return terms.number(int(difference.constant >= 0), "bool")
    if not left.factors:
        term, unit = right.as_one_term()
        return terms.at_least(terms.number(math.floor((left.constant - right.constant) / unit)), term)
    if not right.factors:
        term, unit = left.as_one_term()
        return terms.at_least(term, terms.number(math.ceil((right.constant - left.constant) / unit)))
    common = common_denominator([left, right])
    if _is_cheap(left, finer := common // right.denominator):
        return terms.at_least(terms.divided(left.numerator(common), finer), right.numerator(right.denominator))
    if _is_cheap(right, finer := common // left.denominator):
        return terms.at_least(left.numerator(left.denominator), rounded_up(right.numerator(common), finer))
    return terms.at_least(left.numerator(common), right.numerator(common))


def rounded_up(term: Term, divisor: int) -> Term:
    return terms.divided(terms.add(term, terms.number(divisor - 1)), divisor)


def _is_cheap(value: Linear, divisor: int) -> bool:
    return divisor > 1 and (divisor.bit_count() == 1 or not any(term.varies for term in value.factors))
