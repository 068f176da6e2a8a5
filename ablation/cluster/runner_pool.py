"""Keeps one working runner on each GPU that is in use."""

import asyncio
import math
import os
import time
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ablation.cluster.runner import GATHER_SECONDS, Runner
from ablation.data.dataset import Dataset
from ablation.train.loss import Loss

IDLE_SECONDS = 60.0

Place = tuple[str, str]  # a node, and a GPU of it


@ray.remote(num_cpus=0, max_calls=1)
def gpu_sizes(count: int) -> dict[str, int]:
    """By the ids that Ray gives out on this node."""
    from ablation.train.lanes import gpu_bytes

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = visible.split(",")[:count] if visible else map(str, range(count))
    return {gpu: gpu_bytes(index) for index, gpu in enumerate(ids)}


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
class RunnerPool:
    """Owns the runners on the driver's behalf: one that a trial had made would die with that trial."""

    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._runners: dict[Place, Any] = {}
        self._handed_out: dict[Place, float] = {}
        self._memory: dict[Place, float] = {}
        self._burials: dict[Any, asyncio.Task[Loss]] = {}
        self._sizes: dict[str, Any] = {}
        self._releasing = asyncio.ensure_future(self._release_idle_runners())

    async def runner(self, place: Place, dataset: list[ray.ObjectRef[Dataset]]) -> Any:
        """The data come in a list, or Ray would fetch them to this actor."""
        if burial := self._burials.get(self._runners.get(place)):
            await burial
        if place not in self._runners:
            node, gpu = place
            on_node = Runner.options(scheduling_strategy=_on(node))  # type: ignore[attr-defined]
            self._runners[place] = on_node.remote(gpu, *dataset, self._memory.get(place, math.inf))
        self._handed_out[place] = time.monotonic()
        return self._runners[place]

    async def bury(self, place: Place, runner: Any, seen: str) -> Loss:
        """Ends a runner in which a trial has `seen` an error. All its trials get the same account."""
        if runner not in self._burials:
            self._burials[runner] = asyncio.ensure_future(self._bury(place, runner, seen))
        return await self._burials[runner]

    async def larger_than(self, place: Place) -> Place | None:
        """The cluster's largest GPU, unless this one is as large."""
        sizes: dict[Place, int] = {}
        counts = {each["NodeID"]: each["Resources"].get("GPU") for each in ray.nodes() if each["Alive"]}
        for node in (node for node, count in counts.items() if count and node not in self._sizes):
            self._sizes[node] = gpu_sizes.options(scheduling_strategy=_on(node)).remote(int(counts[node]))
        for node in counts.keys() & self._sizes.keys():
            with suppress(RayError):
                sizes |= {(node, gpu): size for gpu, size in (await self._sizes[node]).items()}
        largest = max(sizes, key=sizes.__getitem__, default=place)
        return largest if sizes.get(largest, 0) > sizes.get(place, 0) else None

    async def _bury(self, place: Place, runner: Any, seen: str) -> Loss:
        loss: Loss = await _answer(runner.loss.remote()) or Loss(seen)
        self._memory[place] = min(self._memory.get(place, math.inf), loss.memory)
        self._end(place, runner)
        return loss

    async def _release_idle_runners(self) -> None:
        while True:
            await asyncio.sleep(self._idle_seconds / 4)
            for place, runner in list(self._runners.items()):
                idle = await _answer(runner.idle_seconds.remote()) or 0
                if min(idle, time.monotonic() - self._handed_out[place]) > self._idle_seconds:
                    self._end(place, runner)

    def _end(self, place: Place, runner: Any) -> None:
        ray.kill(runner)
        if self._runners.get(place) == runner:
            del self._runners[place]


async def _answer(call: Any) -> Any:
    """None from a runner that is dead or frozen."""
    with suppress(RayError, TimeoutError):
        return await asyncio.wait_for(call, GATHER_SECONDS)


def _on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def start_pool(idle_seconds: float = IDLE_SECONDS) -> Any:
    with_driver = _on(ray.get_runtime_context().get_node_id())
    return RunnerPool.options(scheduling_strategy=with_driver).remote(idle_seconds)  # type: ignore[attr-defined]
