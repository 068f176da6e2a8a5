"""The values that one setting may take."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

# Proposals from a continuous range keep this many digits, so a printed table holds the exact setting.
SIGNIFICANT_DIGITS = 4


@dataclass(frozen=True)
class Choices:
    """A list of values; a fixed setting is a list of one."""

    values: tuple[Any, ...]
    continuous = False

    @property
    def ends(self) -> tuple[Any, Any]:
        return min(self.values), max(self.values)

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return ", ".join(str(each).lower() if isinstance(each, bool) else str(each) for each in self.values)


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included. Whole-number settings always have a step."""

    low: float
    high: float
    log: bool = False
    step: float | None = None

    @property
    def continuous(self) -> bool:
        return self.step is None

    @property
    def ends(self) -> tuple[Any, Any]:
        return self.low, self.high

    @property
    def steps(self) -> Decimal:
        """How many steps lead from `low` to `high`, in decimal so that 0.1 three times is 0.3."""
        return (_decimal(self.high) - _decimal(self.low)) / _decimal(self.step)

    @cached_property
    def values(self) -> tuple[Any, ...]:
        """Everything that `snap` can return, but for values a million times below `high`."""
        if self.step is not None:
            return tuple(self._after(count) for count in range(int(self.steps) + 1))
        top = math.floor(math.log10(self.high))
        mantissas = range(10 ** (SIGNIFICANT_DIGITS - 1), 10**SIGNIFICANT_DIGITS)
        exponents = [decade - SIGNIFICANT_DIGITS + 1 for decade in range(top - 6, top + 1)]
        lattice = (float(f"{mantissa}e{exponent}") for exponent in exponents for mantissa in mantissas)
        return (self.low, *(value for value in lattice if self.low < value < self.high), self.high)

    def snap(self, value: float) -> float:
        """The nearest value of the range that prints exactly."""
        if self.step is not None:
            return self._after(round((value - self.low) / self.step))
        return min(max(float(f"{value:.{SIGNIFICANT_DIGITS}g}"), self.low), self.high)

    def _after(self, steps: int) -> float:
        return type(self.low)(_decimal(self.low) + steps * _decimal(self.step))

    def __contains__(self, value: Any) -> bool:
        within = value is not None and self.low <= value <= self.high
        return bool(within and (self.continuous or self.snap(value) == value))

    def __str__(self) -> str:
        spacing = ", log" if self.log else f", step {self.step:g}" if self.step not in (None, 1) else ""
        return f"{self.low:g} to {self.high:g}{spacing}"


Domain = Choices | Range


def _decimal(number: float | None) -> Decimal:
    return Decimal(str(number))
