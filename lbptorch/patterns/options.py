"""The checks on named and numeric options, so that all of them fail in the same words."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}")


def check_number(name: str, value: object) -> None:
    if not isinstance(value, (int, float, Real)) or not math.isfinite(value):
        raise ValueError(f"{name} must be a number, got {value!r}")


def check_positive(name: str, value: object) -> None:
    if not isinstance(value, (int, float, Real)) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, got {value!r}")
