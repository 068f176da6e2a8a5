"""The commands. Nothing else prints."""

import gc
import signal
import sys
import warnings

from ablation.cli.commands import app
from ablation.errors import AblationError, BadInput, without_credentials


def main() -> None:
    # A scheduler's SIGTERM ends a command as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Importing torch, Ray and MLflow makes a million lasting objects, which would be searched many times.
    gc.set_threshold(100_000)
    warnings.showwarning = lambda message, *_, **__: _say("note", message)
    try:
        app(prog_name="ablation")
    except AblationError as error:
        _say("error", error)
        sys.exit(2 if isinstance(error, BadInput) else 1)
    except OSError as error:  # any library may be the first to find a disk full or read-only
        _say("error", error)
        sys.exit(1)
    finally:
        # This skips the collection at exit. Triton's bindings would report their uncollected types as leaks.
        if "triton" not in sys.modules:
            gc.freeze()


def _say(kind: str, message: object) -> None:
    sys.stderr.write(f"{kind}: {without_credentials(str(message))}\n")
