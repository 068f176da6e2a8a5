"""Images and labels in the forms that people save them, brought to one form."""

import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ablation.data.dataset import Source, Split
from ablation.data.memory import check_memory
from ablation.data.names import SPLITS, map_array_names, parse_split_name
from ablation.data.units import convert_to_train_units, to_float32
from ablation.errors import BadInput, Note

Arrays = Mapping[str, NDArray[Any]]

CLASSES = "classes"  # an array with an entry for each class, which declares that the labels are classes
_MAX_CHANNELS = 4
_MAX_UNCHECKED_CLASS_COUNT = 20


def read_npz(path: Path) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            check_memory(_count_loaded_bytes(archive.zip), "save fewer or smaller images")
            return {name: archive[name] for name in archive.files}
    except BadInput:
        raise
    except OSError as error:
        raise BadInput(f"cannot be read from {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"names {path}, which is not an .npz file of plain arrays: {error}") from None


def _count_loaded_bytes(archive: Any) -> int:
    """Read only the headers. Images of any type but uint8 are held as float32."""
    byte_count = 0
    for name in (name for name in archive.namelist() if name.endswith(".npy")):
        with archive.open(name) as member:
            is_version_1 = np.lib.format.read_magic(member) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read_header(member)
        byte_count += math.prod(shape) * (1 if dtype == np.uint8 else max(dtype.itemsize, 4))
    return byte_count


def in_memory(given: Any) -> Arrays:
    """From images, (images, labels), a PyTorch data set, or a dict like an .npz file."""

    def array(values: Any) -> NDArray[Any]:
        if hasattr(values, "detach"):
            values = values.detach().cpu()
            values = (values.float() if values.is_floating_point() else values).numpy()
        found = np.asarray(values)
        return np.array(found.tolist()) if found.dtype == object else found

    if given is None:
        raise BadInput("was passed in memory")
    try:
        if isinstance(given, Mapping):
            return {str(name): array(each) for name, each in given.items()}
        if hasattr(given, "shape"):
            return {"x_train": array(given)}
        if not (isinstance(given, tuple | list) and len(given) == 2 and len(given[0]) > 2):
            pairs = ([array(each) for each in given[index]] for index in range(len(given)))
            given = [np.stack(each) for each in zip(*pairs, strict=True)]
        images, labels = given
        return {"x_train": array(images), "y_train": array(labels)}
    except (TypeError, ValueError) as error:
        raise BadInput(
            f"takes (images, labels), a data set of such pairs, or a dict of arrays: {error}"
        ) from None


def from_arrays(arrays: Arrays, labelled: bool = True) -> Source:
    """Takes x_train and y_train, and optionally the same for val and test, under any of their usual names.

    Labels are read only if `labelled`.
    """
    names = map_array_names(arrays)
    parts = [part for part in SPLITS if part == "train" or f"x_{part}" in names or f"y_{part}" in names]
    required = [f"{role}_{part}" for part in parts for role in ("xy" if labelled else "x")]
    if missing := [key for key in required if key not in names]:
        raise BadInput(f"has no array {missing[0]}; it holds {', '.join(arrays) or 'nothing'}")
    images = {part: _images(names[f"x_{part}"], arrays[names[f"x_{part}"]]) for part in parts}
    _check_unused_arrays(arrays, names, images)
    for part in parts[1:]:
        name = names[f"x_{part}"]
        if images[part].shape[1:] != images["train"].shape[1:]:
            sizes = (
                f"{images[part].shape[1:]} in {name} and {images['train'].shape[1:]} in {names['x_train']}"
            )
            raise BadInput(f"has images of different sizes: {sizes}")
        if (converted := convert_to_train_units(images[part], images["train"], name)) is not images[part]:
            images[part] = _pack_bytes(converted)
    if labelled:
        labels = {part: _labels(names[f"y_{part}"], arrays[names[f"y_{part}"]]) for part in parts}
        _check_categorical(names["y_train"], labels["train"], np.size(arrays.get(CLASSES, ())))
        classes, targets = _classes(labels, images)
    elif "y_train" in names and arrays[names["y_train"]].ndim > 2:
        raise BadInput(
            f"has images in {names['y_train']}, but denoising adds its own noise: "
            f"put the clean ones in {names['x_train']}"
        )
    else:
        classes, targets = (), {part: np.zeros(len(images[part]), np.int64) for part in parts}
    splits = {part: Split(images[part], targets[part]) for part in parts}
    return Source(splits["train"], splits.get("val"), splits.get("test"), classes)


def _check_unused_arrays(arrays: Arrays, names: Mapping[str, str], images: Arrays) -> None:
    """Refuse an array that may be or define a split, since ignoring it would train on other splits."""
    image_counts = [len(split) for split in images.values()]
    for name, array in arrays.items():
        if name in names.values():
            continue
        has_images = array.ndim > 2 and array.shape[1:] == arrays[names["x_train"]].shape[1:]
        is_split = has_images and len(array) not in (*image_counts, sum(image_counts))
        is_split_index = name.lower() in ("split", "splits", "is_train") or (
            array.ndim > 0 and parse_split_name(name) not in (None, *images)
        )
        if is_split or is_split_index or name.lower().startswith(("x_", "y_")):
            expected = ", ".join(f"{role}_{split}" for split in SPLITS for role in "xy")
            raise BadInput(f"has an array {name}; the splits are named {expected}")
        if has_images:
            Note.give(f"the array {name} is ignored; the images are in {names['x_train']}")


def _check_categorical(name: str, labels: NDArray[Any], declared_class_count: int) -> None:
    """Refuse whole numbers that are measurements, such as ages or prices: many values, many of them rare."""
    if labels.dtype.kind not in "iuf":
        return
    values, counts = np.unique(labels, return_counts=True)
    if len(values) <= _MAX_UNCHECKED_CLASS_COUNT or len(values) == declared_class_count:
        return
    single_count = int((counts == 1).sum())
    is_consecutive = values[0] in (0, 1) and int(values[-1]) - int(values[0]) == len(values) - 1
    if single_count > (len(labels) / 2 if is_consecutive else len(values) / 20):
        raise BadInput(
            f"has continuous targets in {name}: {len(values):,} values from {values[0]:g} to {values[-1]:g}, "
            f"of which {single_count:,} occur once. Regression is not supported; if they are classes, "
            f"save them as text, or list them in an array named {CLASSES}"
        )


def _classes(labels: Arrays, images: Arrays) -> tuple[tuple[Any, ...], Arrays]:
    """The distinct labels, and each image's place among them."""
    classes = np.unique(labels["train"])
    if len(classes) < 2:
        raise BadInput("has only one class in y_train")
    for part in labels:
        if len(images[part]) != len(labels[part]):
            raise BadInput(f"has {len(images[part])} images in x_{part} for {len(labels[part])} labels")
        if unseen := set(labels[part].tolist()) - set(classes.tolist()):
            raise BadInput(f"has the label {min(unseen)!r} in y_{part} but not in y_train")
    names = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in classes.tolist())
    return tuple(names), {
        part: np.searchsorted(classes, each).astype(np.int64) for part, each in labels.items()
    }


def _images(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "buif" or array.ndim not in (3, 4) or not array.size:
        found = f"{array.dtype} of shape {array.shape}"
        raise BadInput(
            f"needs numbers of shape (N, H, W), (N, H, W, C) or (N, C, H, W) in {name}; got {found}"
        )
    if array.ndim == 3:
        array = array[..., None]
    elif array.shape[-1] > _MAX_CHANNELS:
        if array.shape[1] > _MAX_CHANNELS:
            raise BadInput(
                f"needs 1 to {_MAX_CHANNELS} channels, first or last, in {name}; got {array.shape}"
            )
        array = np.moveaxis(array, 1, -1)
    if array.dtype != np.uint8:
        try:
            array = to_float32(array)
        except ValueError as error:
            raise BadInput(f"has pixels in {name} that cannot be trained on: {error}") from None
        if not np.isfinite(array).all():
            raise BadInput(f"has pixels in {name} that are not finite")
        array = _pack_bytes(array)
    return np.ascontiguousarray(array)


def _pack_bytes(array: NDArray[Any]) -> NDArray[Any]:
    """Bytes are a quarter of the size, and make this the same data as the file that holds bytes."""
    is_in_range = array.min() >= 0 and array.max() <= 255
    return packed if is_in_range and np.array_equal(array, packed := array.astype(np.uint8)) else array


def _labels(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        array = array.argmax(axis=1)
    fractional = array.dtype.kind == "f" and not (np.isfinite(array) & (array == array.round())).all()
    if array.ndim != 1 or array.dtype.kind not in "buifSU" or fractional:
        found = f"{array.dtype} of shape {array.shape}"
        hint = ". Its values are continuous or missing, and regression is not supported" * fractional
        raise BadInput(
            f"needs one class for each image in {name} (whole, text or one-hot); got {found}{hint}"
        )
    return array
