"""A trial's runs on a GPU: talking to that GPU's runner, and coping with its loss."""

import uuid
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from ablation.cluster.origin import cause_of
from ablation.cluster.runner import GATHER_SECONDS
from ablation.cluster.runner_pool import Place
from ablation.data.dataset import Dataset
from ablation.train.job import Ending, Job, Report, RunFailure
from ablation.train.loss import Loss


class GpuRuns:
    """Made inside an actor that holds a share of a GPU."""

    def __init__(self, job: Job, dataset: ray.ObjectRef[Dataset], pool: Any) -> None:
        context = ray.get_runtime_context()
        [gpu] = context.get_accelerator_ids()["GPU"]
        self._job, self._dataset, self._pool, self._key = job, dataset, pool, uuid.uuid4().hex
        self._start((context.get_node_id(), gpu))

    def collect(self) -> list[Report]:
        reports: list[Report] = []
        while not reports:
            try:
                self._await(self._started)
                reports = self._await(self._runner.collect.remote(self._key))
            except RayError as error:
                seen = self._job.hang_error if isinstance(error, GetTimeoutError) else cause_of(error)
                reports = self._after(ray.get(self._pool.bury.remote(self._place, self._runner, seen)))
        ended = {report.seed for report in reports if isinstance(report, Ending)}
        self._job = self._job.with_seeds(*(seed for seed in self._job.seeds if seed not in ended))
        return reports

    def cancel(self) -> None:
        self._runner.cancel.remote(self._key)

    def _start(self, place: Place) -> None:
        self._place, trial = place, ray.get_runtime_context().current_actor
        self._runner: Any = ray.get(self._pool.runner.remote(place, [self._dataset]))
        self._started = self._runner.start.remote(self._key, self._job, trial)

    def _await(self, call: Any) -> Any:
        """A runner notices a hang itself, and names the suspects, unless its whole process is frozen."""
        return ray.get(call, timeout=self._job.faults.hang_seconds + 2 * GATHER_SECONDS)

    def _after(self, loss: Loss) -> list[Report]:
        if loss.suspects is not None and self._key not in loss.suspects:
            return [RunFailure(seed, loss.error, "none") for seed in self._job.seeds]
        if loss.needs_larger_gpu and (larger := ray.get(self._pool.larger_than.remote(self._place))):
            self._start(larger)
            return []
        return [RunFailure(seed, loss.error, "suspect") for seed in self._job.seeds]
