"""A Tune trial: a light actor that hands its seeds to the device it was placed on. Imports no torch."""

from dataclasses import dataclass, replace
from typing import Any

import ray
from ray import tune

from ablation.cluster.cpu_runs import CpuRuns
from ablation.cluster.gpu_runs import GpuRuns
from ablation.data.dataset import Dataset
from ablation.train.job import Baggage, Ending, Job


@dataclass(frozen=True)
class Shared:
    """What all trials of a sweep use. There is a pool of runners only on GPUs."""

    dataset: ray.ObjectRef[Dataset]
    pool: Any


class TrialActor(tune.Trainable):
    """Its config holds `trial`, `job` and `reservation`."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["reservation"]])

    def setup(self, config: dict[str, Any], shared: Shared) -> None:  # type: ignore[override]
        self._shared = shared
        self._runs: CpuRuns | GpuRuns | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._job: Job = new_config["job"]
        self._unfinished = set(self._job.seeds)
        return True

    def take(self, baggage: Baggage) -> None:
        """Not part of the config, which Tune keeps for good and sends back with every result."""
        self._job = replace(self._job, **baggage._asdict())

    def step(self) -> dict[str, Any]:
        if self._runs is None:
            dataset, pool = self._shared.dataset, self._shared.pool
            self._runs = GpuRuns(self._job, dataset, pool) if pool else CpuRuns(self._job, dataset)
        reports = self._runs.collect()
        self._unfinished -= {report.seed for report in reports if isinstance(report, Ending)}
        if not self._unfinished:
            self.cleanup()
        return {"reports": reports, "done": not self._unfinished}

    def cleanup(self) -> None:
        if self._runs is not None:
            self._runs.cancel()
            self._runs = None
