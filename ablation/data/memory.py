"""Refuses data that does not fit in memory before it is loaded."""

from contextlib import suppress
from pathlib import Path

import psutil

from ablation.errors import BadInput

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_memory_limit() -> int:
    """Return the bytes that this process may use. SLURM and containers limit them with a cgroup."""
    limits = [psutil.virtual_memory().total]
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        for ancestor in (Path(group), *Path(group).parents):
            directory = _CGROUP_ROOT / controller / ancestor.relative_to("/")
            with suppress(OSError, ValueError):  # no such controller, or the value is "max"
                file_name = "memory.limit_in_bytes" if controller else "memory.max"
                limits.append(int((directory / file_name).read_text()))
    return min(limits)


def check_memory(byte_count: int, hint: str) -> None:
    """Raise BadInput unless `byte_count` fits in memory twice, since splitting copies the data."""
    if 2 * byte_count > (limit := get_memory_limit()):
        raise BadInput(
            f"takes {byte_count / 1e9:,.1f} GB, over half of the {limit / 1e9:,.1f} GB of memory here; {hint}"
        )
