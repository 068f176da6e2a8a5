"""What the commands and notebooks call: the one place that wires the rest together."""

from os import PathLike
from typing import Literal

StrPath = str | PathLike[str]
Device = Literal["cuda", "cpu"]
DEFAULT_STORE = "mlruns"
