"""What a benchmark finds, and the table that shows it."""

import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch


class Figure(NamedTuple):
    work: str
    target: str
    measured: str


def spread(values: Sequence[float], digits: int = 2, unit: str = "") -> str:
    """The median, and the range of the repeats."""
    middle, low, high = (
        f"{each:,.{digits}f}" for each in (statistics.median(values), min(values), max(values))
    )
    return f"{middle}{unit}" + (f" ({low} to {high})" if len(values) > 1 else "")


def ratios(slow: Iterable[float], fast: Iterable[float]) -> str:
    return spread([a / b for a, b in zip(slow, fast, strict=True)], 1, "x")


def table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    processor = [*re.findall(r"model name\s*: (.*)", text), platform.machine()][0]
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "ray", "optuna", "mlflow"))
    return (
        f"{os.cpu_count()} cores of {processor} ({torch.backends.cpu.get_cpu_capability()}), {gpu}; "
        f"Python {platform.python_version()}, {libraries}"
    )
