"""What goes to a worker, and what comes back."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ablation.errors import without_credentials
from ablation.spec.config import Config, Provenance
from ablation.spec.own_code import Code
from ablation.spec.settings import FaultSettings

# PyTorch hands out this many streams; more would be shared.
LANES_PER_GPU = 32
# Read when CUDA starts. Streams share the connections, of which there are 8 by default.
ENGINE_VARIABLES = {"CUDA_DEVICE_MAX_CONNECTIONS": str(LANES_PER_GPU)}
# The key in a run's environment that says why a GPU trained it without the fused kernels.
UNFUSED_REASON = "unfused"


@dataclass(frozen=True)
class Checkpoint:
    seed: int
    device: str
    content: bytes = field(repr=False)


@dataclass(frozen=True)
class Job:
    """A config and the seeds that it still needs."""

    config: Config
    seeds: tuple[int, ...]
    bytes_per_run: int = 0
    sends_weights: bool = False
    rungs: tuple[int, ...] = ()  # the epochs after which it may be stopped
    wants_whole_gpu: bool = False
    faults: FaultSettings = field(default_factory=FaultSettings)
    checkpoints: tuple[Checkpoint, ...] = ()
    code: dict[str, Code] = field(default_factory=dict, repr=False)  # a user's own, by digest
    provenance: Provenance = field(default_factory=dict)  # which the worker verifies

    @property
    def hang_error(self) -> str:
        return f"the run hung: it made no progress for {self.faults.hang_seconds:g} s (faults.hang_seconds)"

    def with_seeds(self, *seeds: int) -> Job:
        checkpoints = tuple(each for each in self.checkpoints if each.seed in seeds)
        return replace(self, seeds=seeds, checkpoints=checkpoints)


class Baggage(NamedTuple):
    """The parts of a job that can be large, and so travel apart from it."""

    checkpoints: tuple[Checkpoint, ...]
    code: dict[str, Code]


class Epoch(NamedTuple):
    train_loss: float
    val_loss: float
    val_score: float  # in the task's metric


@dataclass(frozen=True)
class EpochReport:
    seed: int
    number: int  # from 1
    epoch: Epoch
    seconds: float = 0  # since the run began


@dataclass(frozen=True)
class RunResult:
    """The scores belong to the best validation epoch, and are None if the run diverged."""

    seed: int
    val_score: float | None
    test_score: float | None
    best_epoch: int | None
    seconds: float
    ended: float
    device: str
    environment: dict[str, str] = field(default_factory=dict)
    curve: tuple[Epoch, ...] = ()
    weights: bytes | None = field(default=None, repr=False)  # a safetensors file, on its way to the store
    provenance: Provenance | None = field(default_factory=dict)  # None in a run of store formats 1 to 3

    @property
    def diverged(self) -> bool:
        return self.val_score is None

    @property
    def val_scores(self) -> list[float] | None:
        """After each epoch; None if the run diverged."""
        return None if self.diverged else [epoch.val_score for epoch in self.curve]


@dataclass(frozen=True)
class RunFailure:
    """When a GPU breaks, `blame` says whether the run is among the suspects or was only in the way."""

    seed: int
    error: str
    blame: Literal["own", "suspect", "none"] = "own"


Ending = RunResult | RunFailure
Report = EpochReport | Checkpoint | Ending


def describe(error: BaseException) -> str:
    return without_credentials(f"{type(error).__name__}: {error}".strip())


def estimate_bytes(parameters: int, outputs_per_image: int, batch_size: int) -> int:
    """A generous guess at one run's device memory, which decides how many share a GPU."""
    library_workspaces = 64 << 20
    # Weights, gradients, two moments and the best epoch; activations for warm-up, graph and validation.
    return library_workspaces + 4 * (6 * parameters + 6 * outputs_per_image * batch_size)
