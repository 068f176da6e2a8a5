"""A trial's runs on cores: each is a task in one single-threaded process, which Ray keeps for the next."""

import gc
import time
from collections.abc import Iterator
from typing import Any

import ray
from ray.exceptions import RayError

from ablation.cluster.origin import cause_of, stamped
from ablation.data.dataset import Dataset
from ablation.train.job import Ending, Job, Report, RunFailure


# With one unread report a run rests, so that stopping it wastes at most an epoch.
@ray.remote(num_cpus=1, max_retries=0, _generator_backpressure_num_objects=1)  # type: ignore[call-overload]
def train_on_core(dataset: Dataset, job: Job) -> Iterator[Report | None]:
    """None only shows that the run is moving."""
    yield None
    gc.set_threshold(100_000)  # or importing torch would search its objects many times
    import torch

    from ablation.train.device_data import DeviceData
    from ablation.train.lanes import Lane
    from ablation.train.run import train

    # More threads would also change the order of sums, and so the result.
    torch.set_num_threads(1)
    [seed], heard = job.seeds, time.monotonic()
    for outcome in train(job, seed, DeviceData(dataset, torch.device("cpu")), Lane()):
        if not isinstance(outcome, bool) or time.monotonic() - heard > job.faults.hang_seconds / 10:
            yield None if isinstance(outcome, bool) else stamped(outcome)
            heard = time.monotonic()


class CpuRuns:
    """The tasks queue for any core of the cluster, and die with their trial."""

    def __init__(self, job: Job, dataset: ray.ObjectRef[Dataset]) -> None:
        anywhere = train_on_core.options(scheduling_strategy="DEFAULT")  # not in the trial's reservation
        self._job = job
        self._seeds: dict[Any, int] = {
            anywhere.remote(dataset, job.with_seeds(seed)): seed for seed in job.seeds
        }
        self._heard: dict[Any, float] = {}  # of those that have left the queue

    def collect(self) -> list[Report]:
        while not (report := self._end_hung_run() or self._next_report()):
            pass
        return [report]

    def cancel(self) -> None:
        for stream in self._seeds:
            ray.cancel(stream)
        self._seeds.clear()

    def _next_report(self) -> Report | None:
        stream: Any = next(iter(ray.wait(list(self._seeds), timeout=1)[0]), None)
        if stream is None:
            return None
        report: Any
        try:
            report = ray.get(next(stream))
        except RayError as error:
            report = RunFailure(self._seeds[stream], cause_of(error))
        self._heard[stream] = time.monotonic()
        if isinstance(report, Ending):
            del self._seeds[stream], self._heard[stream]
        return report  # type: ignore[no-any-return]

    def _end_hung_run(self) -> RunFailure | None:
        for stream, heard in self._heard.items():
            if time.monotonic() - heard > self._job.faults.hang_seconds and ray.wait([stream], timeout=0)[1]:
                ray.cancel(stream, force=True)
                del self._heard[stream]
                return RunFailure(self._seeds.pop(stream), self._job.hang_error)
        return None
