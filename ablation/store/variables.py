"""Environment variables for libraries that read them in Python, set while Ray's threads may be running.

Those threads call C's `getenv`, which can crash the process if `os.environ` is written meanwhile.
"""

import os
from collections.abc import Mapping
from typing import Any


def set_for_python(variables: Mapping[str, str | None]) -> dict[str, str | None]:
    """Changes what `os.environ` shows, and not C's environment. None unsets. Returns the earlier values."""
    environ: Any = os.environ
    earlier = {name: environ.get(name) for name in variables}
    for name, value in variables.items():
        if value is None:
            environ._data.pop(environ.encodekey(name), None)
        else:
            environ._data[environ.encodekey(name)] = environ.encodevalue(value)
    return earlier
