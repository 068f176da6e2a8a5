"""Summaries over seeds."""

import math
from collections.abc import Sequence

# Equal counts of correct answers must give equal means, or rounding error would decide the front.
_DECIMALS = 12


def mean_and_spread(values: Sequence[float]) -> tuple[float, float]:
    """The mean and the sample standard deviation, each NaN where there are too few values."""
    count = len(values)
    mean = math.fsum(values) / count if count else math.nan
    variance = math.fsum((value - mean) ** 2 for value in values) / (count - 1) if count > 1 else math.nan
    return round(mean, _DECIMALS), round(math.sqrt(variance), _DECIMALS)
