"""The activation layer alone on a GPU, forward and backward, in bfloat16."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from ablation.nn import ConvActivationNetwork
from ablation.nn.fusion import fuse_for_gpu
from benchmarks.figures import Figure, ratios
from benchmarks.workbench import Workbench

_SIDES = {8: 32, 64: 32, 512: 4}  # by channels, as such layers stand in LeNet and VGG


def _measure(
    layer: nn.Module, forward: Callable[[Tensor], Tensor], u: Tensor, repeats: int
) -> tuple[list[float], int]:
    """Milliseconds as a CUDA graph, which is how runs train, and the most bytes in use."""
    from triton.testing import do_bench_cudagraph

    def step() -> None:
        leaf = u.detach().requires_grad_()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            x = forward(leaf)
        torch.autograd.grad(x, [leaf, *layer.parameters()], u)

    step()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    peak = torch.cuda.max_memory_allocated() - before
    return [do_bench_cudagraph(step) for _ in range(repeats)], peak


def on_gpu(bench: Workbench) -> Iterator[Figure]:
    for channels, side in _SIDES.items():
        layer = nn.Sequential(ConvActivationNetwork(channels, init="random")).cuda()
        layer.to(memory_format=torch.channels_last)
        u = torch.randn(128, side, side, channels, device="cuda", dtype=torch.bfloat16).permute(0, 3, 1, 2)
        (ours, memory), (eager, eager_memory), (compiled, _) = (
            _measure(layer, forward, u, bench.repeats)
            for forward in (fuse_for_gpu(layer), layer, torch.compile(layer, dynamic=False))
        )
        yield Figure(
            f"GPU: the activation layer, {channels} channels",
            "3x eager, 1.5x torch.compile, 0.5 of eager's memory",
            f"{ratios(eager, ours)}, {ratios(compiled, ours)}, {memory / eager_memory:.2f}",
        )
