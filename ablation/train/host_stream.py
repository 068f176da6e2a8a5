"""Brings a run its batches from the host, where the data are too large for its device."""

from collections import deque

from torch import Tensor

from ablation.train.device_data import DeviceData
from ablation.train.lanes import Step


class HostStream:
    def __init__(self, data: DeviceData, batch_size: int) -> None:
        self._data = data
        self.batch = data.train.images[:batch_size].to(data.device, copy=True)  # where a captured step reads
        self.rows: deque[Tensor] = deque()  # of each batch that the epoch has left

    def feeding(self, step: Step) -> Step:
        def fed() -> None:
            self.batch.copy_(self._data.fetch(self._data.train.images.index_select(0, self.rows.popleft())))
            step()

        return fed
