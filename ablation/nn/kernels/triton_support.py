"""Whether the Triton kernels can be compiled on this machine."""

import os
import shutil
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch

from ablation.directories import choose_cache_directory, get_user_cache_directory


def find_missing_requirement() -> str | None:
    """Return why the kernels cannot run, in which case the unfused layers train, or None if they can."""
    if torch.version.hip:
        return "they contain NVIDIA PTX instructions, and this build of PyTorch is for ROCm"
    if find_spec("triton") is None:
        return "Triton is not installed"
    if os.environ.get("TRITON_INTERPRET") == "1":
        return None
    # Triton compiles its launchers as C extensions at first use.
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"Triton needs a C compiler, and {' or '.join(compilers)} was not found"
    if not (Path(sysconfig.get_path("include")) / "Python.h").exists():
        return "Triton needs Python.h, which is in Python's development package"
    return _load_driver() if torch.cuda.is_available() else None


@cache
def _load_driver() -> str | None:
    """Compile and load Triton's driver module, which also needs the C headers and libcuda."""
    import triton

    triton.knobs.cache.dir = str(
        choose_cache_directory(Path(triton.knobs.cache.dir), get_user_cache_directory() / "triton")
    )
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:
        return f"Triton cannot build its driver module: {str(error).partition('\n')[0]}"
    return None
