"""Where one run's work goes: straight to the CPU, or to a CUDA stream as a graph."""

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import nn

from ablation.nn.families.foreign import Foreign
from ablation.nn.fusion import fuse_for_cpu, fuse_for_gpu
from ablation.nn.kernels.launching import compile_in_background

Step = Callable[[], object]


class BrokenDevice(RuntimeError):
    """No run in this process can be trusted any more."""


def gpu_bytes(index: int) -> int:
    """Without making a context on it. 0 for a GPU that is only declared."""
    return torch.cuda.get_device_properties(index).total_memory if torch.cuda.is_available() else 0


def _laid_out(model: nn.Module) -> nn.Module:
    """A foreign model may `view` its feature maps, which fails with the channels last."""
    return model if isinstance(model, Foreign) else model.to(memory_format=torch.channels_last)


class Lane:
    """The CPU's lane, on which work is done by the time a call returns."""

    steps_per_turn = 4
    has_graphs = False

    def device_name(self) -> str:
        return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"  # which decides the bits

    def prepare(self, model: nn.Module) -> nn.Module:
        """The model as this lane runs it, with the same parameters."""
        return fuse_for_cpu(_laid_out(model))

    def evaluation_batch(self, batch_size: int) -> int:
        return batch_size

    def entered(self) -> AbstractContextManager[object]:
        return nullcontext()

    def precision(self) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def drawing_from(self, generator: torch.Generator) -> Iterator[None]:
        """Meanwhile this stands in for PyTorch's global generator, which neighbours share."""
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(generator.get_state())
            yield
            generator.set_state(torch.get_rng_state())

    def waits_for_device(self, step: Step) -> bool:
        """If so, it cannot be captured."""
        return False

    def compile_kernels(self, rehearse: Step) -> Callable[[], bool]:
        """Starts on the kernels that `rehearse` would launch, and returns a test of their readiness."""
        return lambda: True

    def capture(self, step: Step, warm_up: Step, generators: Iterable[torch.Generator]) -> Step:
        return step

    def mark(self) -> Callable[[], bool]:
        """Returns a test of whether everything queued so far is done."""
        return lambda: True

    def clear(self) -> None:
        """Readies the lane for another run."""


class CudaLane(Lane):
    """One stream and one memory pool, kept for good and lent to run after run."""

    steps_per_turn = 16
    has_graphs = True

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._has_bfloat16 = torch.cuda.get_device_capability()[0] >= 8
        self._graphs: list[torch.cuda.CUDAGraph] = []
        # A pool lives only as long as some graph uses it.
        self._pool_keeper = torch.cuda.CUDAGraph()
        with self.entered():
            self._pool_keeper.capture_begin()
            torch.zeros(1, device="cuda")
            self._pool_keeper.capture_end()

    def device_name(self) -> str:
        return torch.cuda.get_device_name()

    def prepare(self, model: nn.Module) -> nn.Module:
        _laid_out(model).cuda()
        return fuse_for_gpu(model) if self._has_bfloat16 else model

    def evaluation_batch(self, batch_size: int) -> int:
        return 8 * batch_size

    def entered(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._stream)

    def precision(self) -> AbstractContextManager[object]:
        if not self._has_bfloat16:
            return nullcontext()
        # Cached casts would be captured once and go stale.
        return torch.autocast("cuda", torch.bfloat16, cache_enabled=False)

    @contextmanager
    def drawing_from(self, generator: torch.Generator) -> Iterator[None]:
        shared = torch.cuda.default_generators[torch.cuda.current_device()]
        usual = shared.graphsafe_get_state()
        shared.graphsafe_set_state(generator)
        try:
            yield
        finally:
            shared.graphsafe_set_state(usual)

    def waits_for_device(self, step: Step) -> bool:
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
            return True
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return False

    def compile_kernels(self, rehearse: Step) -> Callable[[], bool]:
        return compile_in_background(rehearse)

    def capture(self, step: Step, warm_up: Step, generators: Iterable[torch.Generator]) -> Step:
        warm_up()
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        for generator in generators if torch.__version__ < "2.14" else ():  # later ones find them
            graph.register_generator_state(generator)
        try:
            # Not torch.cuda.graph, which stalls every other run and empties the allocator's cache.
            # The threads that compile meanwhile are none of this capture's business.
            graph.capture_begin(self._pool_keeper.pool(), capture_error_mode="thread_local")
            step()
            graph.capture_end()
        except Exception as error:
            raise BrokenDevice(f"a training step could not be captured: {error}") from error
        return graph.replay

    def mark(self) -> Callable[[], bool]:
        event: torch.cuda.Event = self._stream.record_event()
        return event.query

    def clear(self) -> None:
        self._stream.synchronize()
        while self._graphs:
            self._graphs.pop().reset()
