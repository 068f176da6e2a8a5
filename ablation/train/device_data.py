"""A data set in its compact form, held on a device or streamed to it."""

import math
import warnings
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from ablation.data.dataset import Dataset, Split

_MOST_OF_MEMORY = 0.5


class DeviceSplit(NamedTuple):
    images: Tensor
    targets: Tensor


class DeviceData:
    """On a CPU this copies nothing, so the processes of a node share one set of images."""

    def __init__(self, dataset: Dataset, device: torch.device, free_bytes: float = math.inf) -> None:
        self.device, self.dataset, self.shape = device, dataset, dataset.shape
        splits = dataset.train, dataset.validation, dataset.test
        size = sum({id(array): array.nbytes for split in splits for array in split}.values())
        self.is_streamed = size > _MOST_OF_MEMORY * free_bytes
        self.train, self.validation, self.test = map(self._hold, splits)
        # A row's worth, which vectorises where three channels would not.
        self._mean, self._scale = (
            torch.tensor(values, dtype=torch.float32, device=device).repeat(self.shape.width, 1)
            for values in (dataset.mean, 1 / dataset.std)
        )

    def _hold(self, split: Split) -> DeviceSplit:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            images = self._place(split.images)
            return DeviceSplit(
                images, images if split.targets is split.images else self._place(split.targets)
            )

    def _place(self, array: NDArray[Any]) -> Tensor:
        """Labels are always small enough."""
        return torch.from_numpy(array).to("cpu" if self.is_streamed and array.ndim > 1 else self.device)

    def fetch(self, part: Tensor) -> Tensor:
        """From pinned memory, so that the copy waits for nothing."""
        return (
            part
            if part.device.type == self.device.type
            else part.pin_memory().to(self.device, non_blocking=True)
        )

    def standardise(self, images: Tensor) -> Tensor:
        """(N, H, W, C) as stored to (N, C, H, W), still with channels last in memory."""
        return (images - self._mean).mul_(self._scale).permute(0, 3, 1, 2)
