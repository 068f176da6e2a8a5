"""What each task is scored by."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np

_LEAST_ERROR = 1e-12
_ABOVE_PERFECT = 1.01  # keeps the level of a perfect accuracy finite


@dataclass(frozen=True)
class Metric:
    name: str  # in columns
    word: str  # in sentences
    sign: int  # -1 where less is better
    scale: int = 1  # for readers, who get accuracies in percent
    unit: str = ""
    steps: str = ""  # the unit of a difference
    decimals: int | None = None  # or else as many as its size needs

    @property
    def val(self) -> str:
        return f"val_{self.name}"

    @property
    def test(self) -> str:
        return f"test_{self.name}"

    def merit(self, scores: Any) -> Any:
        """Higher is better, and 0 is useless: an accuracy itself, or an error's PSNR."""
        return scores if self.sign > 0 else psnr(scores)

    def level(self, merits: Any) -> Any:
        """A merit on a scale that falls with the error's logarithm, as PSNR does already."""
        return -np.log(_ABOVE_PERFECT - merits) if self.sign > 0 else merits

    def merit_at(self, levels: Any) -> Any:
        return _ABOVE_PERFECT - np.exp(-levels) if self.sign > 0 else levels

    def titled(self, words: str) -> str:
        return f"{words} ({self.unit})" if self.unit else words

    def axis(self, column: str) -> str:
        return self.titled(f"{'Test' if column == self.test else 'Validation'} {self.word}")


ACCURACY = Metric("accuracy", "accuracy", 1, 100, "%", "points", 2)
MSE = Metric("mse", "MSE", -1)
EPOCHS = Metric("epochs", "epochs to reach a level", -1, steps="epochs", decimals=1)
BY_NAME = {metric.name: metric for metric in (ACCURACY, MSE, EPOCHS)}
METRICS = {"classify": ACCURACY, "denoise": MSE}


def psnr(mse: Any) -> Any:
    """In decibels, for pixels from 0 to 1."""
    return -10 * np.log10(np.maximum(mse, _LEAST_ERROR))


def metric_of(columns: Container[Any]) -> Metric:
    """Of a table of trials, or a row of one."""
    return MSE if MSE.test in columns else ACCURACY
