"""The software that a run was trained with."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

import ablation
from ablation.nn.kernels.triton_support import find_missing_requirement
from ablation.train.job import UNFUSED_REASON


@cache
def software() -> dict[str, str]:
    """`code` tells apart edited copies of one release."""
    code = hashlib.sha256()
    for file in sorted(Path(ablation.__file__).parent.rglob("*.py")):
        code.update(file.read_bytes())
    found = {
        "ablation": ablation.__version__,
        "code": code.hexdigest()[:12],
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        **{name: version(name) for name in ("torchvision", "numpy", "numba")},
    }
    if torch.cuda.is_initialized():
        found |= {"cuda": torch.version.cuda or "", "cudnn": str(torch.backends.cudnn.version())}
        if reason := find_missing_requirement():
            found[UNFUSED_REASON] = reason
        else:
            import triton

            found["triton"] = triton.__version__
    return found
