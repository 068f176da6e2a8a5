"""Finds writable directories on machines whose home or installation is read-only."""

import os
import tempfile
from functools import cache
from pathlib import Path


def is_writable(directory: Path) -> bool:
    """Return whether `directory` can be written to, or created if it does not exist."""
    directory = directory.absolute()
    nearest = next(path for path in (directory, *directory.parents) if os.path.exists(path))  # noqa: PTH110
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def get_user_cache_directory() -> Path:
    """Return `~/.cache/ablation`. For a user without a home directory, it is not writable."""
    return get_home_directory() / ".cache" / "ablation"


def get_home_directory() -> Path:
    try:
        return Path.home()
    except RuntimeError:  # a container's user may have neither HOME nor an entry in /etc/passwd
        return Path(os.devnull)


def choose_cache_directory(*candidates: Path) -> Path:
    """Return the first writable candidate, or else a directory that is deleted when this process exits."""
    return next(filter(is_writable, candidates), None) or Path(_create_temporary_cache().name)


@cache
def _create_temporary_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ablation-cache-")
