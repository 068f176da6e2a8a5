"""Many runs at once on one device, served in turn by one thread."""

import gc
import math
import re
import time
from collections import deque
from dataclasses import dataclass, field

import torch

from ablation.data.dataset import Dataset
from ablation.nn.cost import count_parameters
from ablation.train.device_data import DeviceData
from ablation.train.job import LANES_PER_GPU, Ending, Job, RunFailure, RunResult, describe
from ablation.train.lanes import BrokenDevice, CudaLane, Lane, gpu_bytes
from ablation.train.loss import Loss
from ablation.train.run import Turns, train
from ablation.train.ticket import Ticket

_USABLE_MEMORY = 0.8
# As PyTorch's allocator, the driver and Triton say it; and as cuBLAS and cuDNN do.
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED|ALLOCATION_FAILED")


@dataclass(eq=False)
class _Run:
    ticket: Ticket
    seed: int
    lane: Lane
    turns: Turns
    moved: float = field(default_factory=time.monotonic)


class Engine:
    """Any thread may `submit` or ask for a loss. Everything else, construction too, belongs to one thread.

    `memory` limits the estimated bytes of the runs that train at once.
    """

    def __init__(
        self, dataset: Dataset, device: torch.device, lanes: int = LANES_PER_GPU, memory: float = math.inf
    ) -> None:
        self._on_gpu = device.type == "cuda"
        self._data = DeviceData(dataset, device, torch.cuda.mem_get_info()[0] if self._on_gpu else math.inf)
        self._lanes = lanes
        self._memory = memory
        self._largest_run = 1
        self._free: list[Lane] = []
        self._waiting: deque[tuple[Ticket, int]] = deque()
        self._active: list[_Run] = []
        if self._on_gpu:
            # Picking algorithms by timing would let neighbours change a result.
            torch.backends.cudnn.benchmark = False
            torch.backends.cudnn.deterministic = True
            torch.cuda.synchronize()
            self._memory = min(memory, _USABLE_MEMORY * torch.cuda.mem_get_info()[0])

    def submit(self, ticket: Ticket) -> None:
        self._waiting.extend([(ticket, seed) for seed in ticket.job.seeds])

    @property
    def idle(self) -> bool:
        return not (self._active or self._waiting)

    def turn(self) -> bool:
        """Admits at most one run and gives each a turn. Returns whether any had something to do.

        If it raises, the device is lost to this process.
        """
        self._admit()
        return any([self._advance(run) for run in list(self._active)])  # noqa: C419 - every run moves

    def loss_by(self, error: Exception) -> Loss:
        """CUDA reports an error to whichever run asks next, so every active run is a suspect."""
        tickets = [run.ticket for run in self._active]
        if not (tickets and _OUT_OF_MEMORY.search(str(error))):
            return Loss(describe(error), frozenset(each.key for each in tickets) or None)
        if len(tickets) > 1:
            return Loss(describe(error), frozenset(), memory=len(tickets) // 2 * self._largest_run)
        job = tickets[0].job
        too_large = (
            f"out of memory: a run of {count_parameters(job.config.network, self._data.shape):,} parameters "
            f"at batch size {job.config.train.batch_size:,}, reckoned at {job.bytes_per_run / 1e9:.1f} GB, "
            f"does not fit alone on a GPU of {gpu_bytes(0) / 1e9:.1f} GB"
        )
        return Loss(too_large, frozenset([tickets[0].key]), needs_larger_gpu=True)

    def loss_by_hanging(self) -> Loss | None:
        """A run that holds this thread stops the others too, so all that stand still are suspects."""
        now, runs = time.monotonic(), list(self._active)
        patience = {run: run.ticket.job.faults.hang_seconds for run in runs}
        if not (hung := next((run for run in runs if now - run.moved > patience[run]), None)):
            return None
        still = frozenset(run.ticket.key for run in runs if now - run.moved > patience[run] / 2)
        return Loss(hung.ticket.job.hang_error, still)

    def _admit(self) -> None:
        while self._waiting and self._waiting[0][0].cancelled:
            self._waiting.popleft()
        if not self._waiting:
            return
        ticket, seed = self._waiting[0]
        if ticket.job.wants_whole_gpu and not self._active:
            self._free_memory()
        # A lane's pool never shrinks, so every lane is reckoned at the largest run so far.
        self._largest_run = max(self._largest_run, ticket.job.bytes_per_run)
        if self._active and len(self._active) + 1 > min(self._lanes, self._memory / self._largest_run):
            return
        self._waiting.popleft()
        lane = self._free.pop() if self._free else CudaLane() if self._on_gpu else Lane()
        self._active.append(_Run(ticket, seed, lane, train(ticket.job, seed, self._data, lane)))

    def _free_memory(self) -> None:
        self._free.clear()
        self._largest_run = 1
        gc.collect()
        torch.cuda.empty_cache()

    def _advance(self, run: _Run) -> bool:
        if run.ticket.cancelled:
            self._retire(run)
            return True
        if run.ticket.is_ahead(run.seed):
            run.moved = time.monotonic()
            return False
        try:
            with run.lane.entered():
                outcome = next(run.turns)
        except Exception as error:
            if isinstance(error, BrokenDevice) or _OUT_OF_MEMORY.search(str(error)):
                raise
            self._retire(run)  # first, since a neighbour may have caused the error
            run.ticket.post(RunFailure(run.seed, describe(error)))
            return True
        if outcome is False:
            return False
        run.moved = time.monotonic()
        if outcome is not True:
            run.ticket.post(outcome)
        if isinstance(outcome, RunResult):
            self._retire(run)
        return True

    def _retire(self, run: _Run) -> None:
        # This raises if a run has poisoned the CUDA context, which ends the engine.
        run.lane.clear()
        run.turns.close()
        self._active.remove(run)
        self._free.append(run.lane)


def train_alone(job: Job, dataset: Dataset, device: torch.device) -> Ending:
    """A job of one seed in this thread, as a worker would train it."""
    threads, engine, ticket = torch.get_num_threads(), Engine(dataset, device), Ticket(job)
    torch.set_num_threads(1)
    try:
        engine.submit(ticket)
        while True:
            engine.turn()
            for report in ticket.collect(timeout=0):
                if isinstance(report, Ending):
                    return report
    finally:
        torch.set_num_threads(threads)
