"""From a study's data settings to its data set."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ablation.data.arrays import Arrays, from_arrays, in_memory, read_npz
from ablation.data.dataset import Dataset, split_source
from ablation.data.denoising import for_denoising
from ablation.data.named import IMAGE_COUNTS, SHAPES, load_named
from ablation.errors import BadInput, suggest
from ablation.spec.settings import IN_MEMORY, DataSettings, Task
from ablation.spec.shape import DataShape


def known_shape(data: DataSettings, task: Task) -> DataShape | None:
    """Of a named set, without downloading it."""
    shape = None if data.size else SHAPES.get(data.source.lower())
    return replace(shape, classes=0) if shape and task == "denoise" else shape


def estimate_image_counts(data: DataSettings) -> dict[str, int] | None:
    """Return the split sizes of a named set without downloading it. Copies may shift them a little."""
    if not (counts := IMAGE_COUNTS.get(data.source.lower())):
        return None
    validation_count = round(data.validation * counts[0])
    train_count = min(counts[0] - validation_count, data.limit or counts[0])
    return (
        {"train": train_count, "validation": validation_count, "test": counts[1]}
        if validation_count
        else None
    )


def resolve_source(data: DataSettings, directory: Path) -> DataSettings:
    """Prefer a directory of images to the named set of the same name, and say so in `data.source`."""
    if data.source.lower() in SHAPES and (path := directory / data.source).is_dir():
        from ablation.data.directory_layout import contains_images

        with suppress(BadInput, OSError):  # reading it then reports the cause
            if not contains_images(path):
                return data
        return data.model_copy(update={"source": f"./{data.source}"})
    return data


def source_path(data: DataSettings, folder: Path) -> Path | None:
    """None for a named set or arrays. A relative path starts from `folder`."""
    return None if data.source.lower() in (*SHAPES, IN_MEMORY) else folder / Path(data.source).expanduser()


def load_arrays(data: DataSettings, task: Task, folder: Path, given: Any = None) -> Arrays:
    """`given` is what a program passed as the source. The errors complete a sentence about data.source."""
    if (path := source_path(data, folder)) and path.is_dir():
        from ablation.data.image_directory import read_directory

        return read_directory(path, data.size, labelled=task == "classify")
    if path and path.suffix.lower() != ".npz":
        way_out = suggest(data.source, SHAPES)
        raise BadInput(f"is {data.source!r}, not a folder, an .npz file or a known set; {way_out}")
    if data.size:
        raise BadInput("is no folder of images, so data.size does not apply")
    if data.source.lower() == IN_MEMORY:
        return in_memory(given)
    return read_npz(path) if path else load_named(data.source.lower())


def load_dataset(
    data: DataSettings, task: Task, folder: Path, given: Any = None, group_copies: bool = True
) -> Dataset:
    labelled = task == "classify"
    try:
        source = from_arrays(load_arrays(data, task, folder, given), labelled)
        dataset = split_source(source, data.validation, data.limit, group_copies)
        return dataset if labelled else for_denoising(dataset, data.noise_variance)
    except MemoryError as error:
        raise BadInput(f"does not fit in memory: {error}") from None
