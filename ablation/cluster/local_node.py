"""What a private Ray needs in order to start on shared, restricted and busy machines."""

import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from ablation.directories import get_home_directory, is_writable
from ablation.errors import AblationError

# A socket's path has at most 103 bytes on macOS and 107 on Linux, and Ray appends up to 64 to its directory.
_MAX_DIRECTORY_BYTES = 39
_PREFIX = "ray-"
_NAME_BYTES = len(f"/{_PREFIX}") + 8
_SHORT_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")

# With Ray's defaults, a process that is starved of CPU time for a minute is declared dead.
BUSY_MACHINE_VARIABLES = {
    "RAY_agent_register_timeout_ms": "600000",
    "RAY_health_check_failure_threshold": "60",
    "RAY_raylet_start_wait_time_s": "600",
    # At Ray's niceness of 15, a worker gets a thirtieth of the CPU time of each competing process.
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": "600",
}


@contextmanager
def create_directories() -> Iterator[tuple[str, str]]:
    """Yield a directory for Ray's sockets and logs, and one for its workers' files. Both are then deleted."""
    candidates = filter(None, [os.environ.get("RAY_TMPDIR"), tempfile.gettempdir(), *_SHORT_DIRECTORIES])
    parents = (Path(candidate).absolute() for candidate in candidates)
    short = (path for path in parents if len(os.fsencode(path)) + _NAME_BYTES <= _MAX_DIRECTORY_BYTES)
    if (parent := next((path for path in short if path.is_dir() and is_writable(path)), None)) is None:
        raise AblationError(
            f"Ray needs a writable directory whose path has at most {_MAX_DIRECTORY_BYTES - _NAME_BYTES} "
            "bytes for its sockets; set RAY_TMPDIR to one"
        )
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as ray_directory,
        tempfile.TemporaryDirectory(prefix="ablation-", ignore_cleanup_errors=True) as worker_directory,
    ):
        yield ray_directory, worker_directory


def get_token_variables() -> dict[str, str]:
    """Return an authentication token where Ray could not save one in the home directory."""
    file = get_home_directory() / ".ray" / "auth_token"
    has_token = os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} or os.access(file, os.R_OK)
    return {} if has_token or is_writable(file.parent) else {"RAY_AUTH_TOKEN": _generate_token()}


@cache
def _generate_token() -> str:
    """One for the whole process, since Ray keeps the first token that it reads."""
    return secrets.token_hex(32)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
