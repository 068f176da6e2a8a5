"""Files of the store."""

import os
from contextlib import suppress
from pathlib import Path

from ablation.errors import AblationError


def write_whole(file: Path, content: bytes) -> None:
    """After any crash the file is as it was, or whole."""
    partial = file.with_suffix(".partial")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise AblationError(f"cannot write to {file.parent}: {error.strerror}") from error
