"""ReLU networks with as many parameters as one with activation networks."""

from bisect import bisect_left
from collections.abc import Callable

from ablation.spec.settings import MAX_DEPTH, MAX_WIDTH

TOLERANCE = 0.02
_STEPS_PER_UNIT = 10_000

Size = Callable[[float, int], int]  # the parameters at a width, with so much depth added; they grow with both


def wider(size: Size, target: int, width: float, depth: int) -> tuple[float, int]:
    return _nearest_width(size, target, 0), 0


def deeper(size: Size, target: int, width: float, depth: int) -> tuple[float, int]:
    """At the same width if some depth comes close enough, and otherwise as near to that width as does."""
    additions = range(1, MAX_DEPTH - depth + 1)
    candidates = [
        (each, added) for added in additions for each in (width, _nearest_width(size, target, added))
    ]

    def flaws(candidate: tuple[float, int]) -> tuple[float, float, float]:
        miss = abs(size(*candidate) / target - 1)
        return max(miss, TOLERANCE), abs(candidate[0] - width), miss

    return min(candidates, key=flaws)


def _nearest_width(size: Size, target: int, added: int) -> float:
    steps = range(1, MAX_WIDTH * _STEPS_PER_UNIT + 1)
    above = bisect_left(steps, target, key=lambda step: size(step / _STEPS_PER_UNIT, added))
    around = (step / _STEPS_PER_UNIT for step in steps[max(above - 1, 0) : above + 1])
    best = min(around, key=lambda width: abs(size(width, added) - target))
    # The shortest number that gives the same layers.
    rounded = (round(best, digits) for digits in range(5))
    return next(width for width in rounded if width and size(width, added) == size(best, added))
