"""The actor that owns one GPU and trains the runs of every trial placed on it."""

import os
import threading
import time
from typing import Any

import ray
from ray.exceptions import RayActorError

from ablation.cluster.origin import stamped
from ablation.data.dataset import Dataset
from ablation.train.job import ENGINE_VARIABLES, LANES_PER_GPU, Job, Report, describe
from ablation.train.loss import Loss
from ablation.train.ticket import Ticket

_POLL_SECONDS = 0.0005
_WATCH_SECONDS = 2
GATHER_SECONDS = 3


class RunnerLost(RuntimeError):
    """The runner's device failed, and a fresh runner is needed."""


# It reserves nothing: the trials do. Each has a call waiting in `collect`, and may send another.
@ray.remote(num_cpus=0, max_concurrency=4 * LANES_PER_GPU)  # type: ignore[call-overload]
class Runner:
    def __init__(self, gpu: str, dataset: Dataset, memory: float) -> None:
        os.environ.update(ENGINE_VARIABLES, CUDA_VISIBLE_DEVICES=gpu)
        self._tickets: dict[str, tuple[Ticket, Any]] = {}
        self._last_used = time.monotonic()
        self._loss: Loss | None = None
        self._engine_ready = threading.Event()
        threading.Thread(target=self._serve, args=(dataset, memory), daemon=True).start()

    def start(self, key: str, job: Job, trial: Any) -> None:
        self._tickets[key] = (ticket := Ticket(job, key)), trial
        self._engine_ready.wait()
        self._check()
        self._engine.submit(ticket)

    def collect(self, key: str) -> list[Report]:
        """May be empty, which shows that the runner is alive."""
        if not (reports := self._tickets[key][0].collect(0 if self._loss else GATHER_SECONDS)):
            self._check()
        return list(map(stamped, reports))

    def cancel(self, key: str) -> None:
        if entry := self._tickets.pop(key, None):
            entry[0].cancel()
        self._last_used = time.monotonic()

    def idle_seconds(self) -> float:
        return 0.0 if self._tickets else time.monotonic() - self._last_used

    def loss(self) -> Loss | None:
        return self._loss

    def _check(self) -> None:
        if self._loss:
            raise RunnerLost(self._loss.error)

    def _lose(self, loss: Loss) -> None:
        self._loss = self._loss or loss
        self._engine_ready.set()
        for ticket, _ in list(self._tickets.values()):
            ticket.cancel()

    def _serve(self, dataset: Dataset, memory: float) -> None:
        """The one thread that touches the device."""
        try:
            import torch

            from ablation.train.devices import open_gpu
            from ablation.train.engine import Engine

            torch.set_num_threads(1)
            self._engine = Engine(dataset, open_gpu(), memory=memory)
        except Exception as error:
            return self._lose(Loss(describe(error)))
        self._engine_ready.set()
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            while True:
                if not self._engine.turn():
                    time.sleep(10 * _POLL_SECONDS if self._engine.idle else _POLL_SECONDS)
        except Exception as error:
            self._lose(self._engine.loss_by(error))

    def _watch(self) -> None:
        while not self._loss:
            time.sleep(_WATCH_SECONDS)
            self._drop_dead_trials()
            if loss := self._engine.loss_by_hanging():
                self._lose(loss)

    def _drop_dead_trials(self) -> None:
        pings = {trial.__ray_ready__.remote(): key for key, (_, trial) in list(self._tickets.items())}
        answered, _ = (
            ray.wait(list(pings), num_returns=len(pings), timeout=_WATCH_SECONDS) if pings else ([], [])
        )
        for ping in answered:
            try:
                ray.get(ping)
            except RayActorError:
                self.cancel(pings[ping])
