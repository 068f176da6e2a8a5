"""The data sets that are known by name."""

import os
import socket
from pathlib import Path

import numpy as np
from filelock import FileLock

from ablation.data.arrays import Arrays, read_npz
from ablation.directories import choose_cache_directory, get_user_cache_directory, is_writable
from ablation.errors import AblationError
from ablation.spec.shape import DataShape

# Shapes are listed so that a study can be checked before anything is downloaded.
SHAPES = {
    "digits": DataShape(1, 32, 32, 10),
    "mnist": DataShape(1, 28, 28, 10),
    "fashion_mnist": DataShape(1, 28, 28, 10),
    "cifar10": DataShape(3, 32, 32, 10),
    "cifar100": DataShape(3, 32, 32, 100),
    "svhn": DataShape(3, 32, 32, 10),
}
# The sizes of their official training and test splits.
IMAGE_COUNTS = {
    "mnist": (60_000, 10_000),
    "fashion_mnist": (60_000, 10_000),
    "cifar10": (50_000, 10_000),
    "cifar100": (50_000, 10_000),
    "svhn": (73_257, 26_032),
}
_DOWNLOAD_TIMEOUT_SECONDS = 60
_TORCHVISION_CLASSES = {
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "svhn": "SVHN",
}


def load_named(name: str) -> Arrays:
    if name == "digits":
        return _digits()
    configured = os.environ.get("ABLATION_DATA")
    directory = Path(configured).expanduser() if configured else get_user_cache_directory()
    # Kept decoded, since importing torchvision and checking its archives takes seconds at each start.
    decoded = directory / f"{name}.decoded.npz"
    if os.access(decoded, os.R_OK):
        return read_npz(decoded)
    if not is_writable(directory):  # a shared directory may hold torchvision's files already
        return _download(name, directory if configured else choose_cache_directory())
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / f"{name}.lock"):
        if not decoded.exists():
            partial = directory / f"{name}.partial.npz"
            np.savez(partial, allow_pickle=False, **_download(name, directory))
            partial.replace(decoded)
    return read_npz(decoded)


def _digits() -> Arrays:
    from PIL import Image
    from sklearn.datasets import load_digits

    digits, shape = load_digits(), SHAPES["digits"]
    small = (digits.images * (255 / 16)).round().astype(np.uint8)
    images = [
        Image.fromarray(each).resize((shape.width, shape.height), Image.Resampling.BILINEAR) for each in small
    ]
    return {"x_train": np.stack([np.asarray(image) for image in images]), "y_train": digits.target}


def _download(name: str, folder: Path) -> Arrays:
    """torchvision fetches what the folder lacks, and shows its progress."""
    from torchvision import datasets

    arrays = {}
    for part in ("train", "test"):
        which = {"split": part} if name == "svhn" else {"train": part == "train"}
        # torchvision sets no timeout, and other sweeps wait for this download.
        previous_timeout = socket.getdefaulttimeout()
        socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT_SECONDS)
        try:
            found = getattr(datasets, _TORCHVISION_CLASSES[name])(folder, download=True, **which)
        except (OSError, RuntimeError) as error:
            way_out = f"Put torchvision's files in {folder}, or set data.source to an .npz file"
            raise AblationError(f"could not download {name}: {str(error).strip()}\n{way_out}") from error
        finally:
            socket.setdefaulttimeout(previous_timeout)
        arrays[f"x_{part}"] = np.asarray(found.data)
        arrays[f"y_{part}"] = np.asarray(found.labels if name == "svhn" else found.targets)
    return arrays
