"""Measures a network's latency in CPU time, which other processes and threads do not add to."""

import math
import platform
import time
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch

from ablation.nn.families import build_model
from ablation.spec.config import Network
from ablation.spec.shape import DataShape

_MIN_SAMPLE_COUNT, _MIN_SECONDS = 8, 0.04
_MIN_TICKS_PER_SAMPLE = 10  # some sandboxes advance the CPU clock only every 10 ms


def measure_latency(network: Network, shape: DataShape) -> float:
    """Return the milliseconds of the unfused model for one image on one core, as the least of samples."""
    thread_count, samples = torch.get_num_threads(), list[float]()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.inference_mode():
            model, image = (
                build_model(network, shape).eval(),
                torch.randn(1, shape.channels, shape.height, shape.width),
            )
            min_sample_seconds, end = (
                _MIN_TICKS_PER_SAMPLE * _measure_clock_tick(),
                time.thread_time() + _MIN_SECONDS,
            )
            while len(samples) < _MIN_SAMPLE_COUNT or time.thread_time() < end:
                start, seconds, pass_count = time.thread_time(), -math.inf, 0
                while seconds < min_sample_seconds:
                    model(image)
                    seconds, pass_count = time.thread_time() - start, pass_count + 1
                samples.append(seconds / pass_count)
    finally:
        torch.set_num_threads(thread_count)
    return float(f"{1000 * min(samples):.3g}")


def describe_latency_setup() -> str:
    """Return what latencies must share to be comparable: the processor and PyTorch's version."""
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = next(names, platform.processor() or platform.machine())
    return f"{processor} ({torch.backends.cpu.get_cpu_capability()}), torch {torch.__version__}"


@cache
def _measure_clock_tick() -> float:
    readings = [time.thread_time()]
    while len(readings) < 4:
        if (reading := time.thread_time()) > readings[-1]:
            readings.append(reading)
    return min(later - earlier for earlier, later in pairwise(readings))
