"""Why a GPU's process had to end, and what follows from it."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Loss:
    error: str
    suspects: frozenset[str] | None = None  # by their tickets' keys; None if it could have been any
    memory: float = math.inf  # the estimated bytes of runs that the next process should take at once
    needs_larger_gpu: bool = False  # said of the one suspect
