"""Whether PyTorch can use this machine's GPUs."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

import torch

from ablation.errors import AblationError

# For tests and benchmarks of scheduling: a GPU that is only declared to Ray then trains on a CPU thread.
EMULATE_GPUS_VARIABLE = "ABLATION_EMULATE_GPUS"
_DEVICE_DIRECTORY = Path("/dev")


def count_usable_gpus() -> int:
    """Return the number of GPUs. Raises AblationError if the machine has one that PyTorch cannot use."""
    if not _has_visible_gpu():
        return 0
    _check_cuda(launch_kernel=False)
    return torch.cuda.device_count()


def open_gpu() -> torch.device:
    """Return the current GPU after running a kernel on it. Raises AblationError with PyTorch's reason."""
    if os.environ.get(EMULATE_GPUS_VARIABLE) and not torch.cuda.is_available():
        return torch.device("cpu")
    _check_cuda(launch_kernel=True)
    return torch.device("cuda")


def _has_visible_gpu() -> bool:
    with warnings.catch_warnings(action="ignore"):  # `_check_cuda` reports the reason
        if torch.cuda.device_count():
            return True
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles"):
        return False
    # Without the driver's libraries, only the device files show a GPU. A cgroup denies opening them to a
    # job that was given none.
    for file in _DEVICE_DIRECTORY.glob("kfd" if torch.version.hip else "nvidia[0-9]*"):
        with suppress(OSError):
            os.close(os.open(file, os.O_RDONLY))
            return True
    return False


def _check_cuda(launch_kernel: bool) -> None:
    """Only `launch_kernel` finds a GPU that is too old for this build, but it creates a CUDA context."""
    try:
        torch.cuda.init()
        if launch_kernel:
            torch.ones(1, device="cuda").add_(1).item()
    except (AssertionError, RuntimeError) as error:  # a build without CUDA raises AssertionError
        reason = str(error).strip().partition("\n")[0]
        raise AblationError(
            f"PyTorch {torch.__version__} cannot use the GPU: {reason}\n"
            "Install a driver and a build of PyTorch that support it, or pass --device cpu."
        ) from error
