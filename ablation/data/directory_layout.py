"""Finds the splits, classes and image files of a directory. Errors complete a sentence about data.source."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from ablation.data.image_files import is_ignored_file, is_image_file
from ablation.data.names import parse_split_name
from ablation.errors import BadInput, Note

# The class of each image file. It is empty where labels are not read.
FileLabels = dict[str, str]

# Directories that operating systems and tools create. Some hold thumbnails or copies of the images.
_TOOL_DIRECTORY_PREFIXES = (
    "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "#recycle", "lost+found", ".@__thumb",
    ".AppleDouble", ".Trash", ".cache", ".comments", ".dvc", ".git", ".ipynb_checkpoints", ".picasaoriginals",
    ".svn", ".thumb", ".venv",
)  # fmt: skip


def list_images(root: Path, labelled: bool) -> dict[str, FileLabels]:
    """Return the image files of each split under `root`. Without split directories, all are `train`."""
    if not contains_images(root):
        raise BadInput(f"names {root}, which holds no image")
    root = _descend_wrappers(root)
    subdirectories = _list_subdirectories(root)
    if splits := _find_splits(subdirectories):
        return _list_split_images(splits, subdirectories, labelled)
    if splits_in_classes := _list_splits_in_classes(subdirectories):
        return splits_in_classes
    if not labelled:
        return {"train": _list_unlabelled_images(root)}
    _check_for_unrecognised_splits(root, subdirectories)
    return {"train": _list_labelled_images(root)}


def contains_images(directory: Path) -> bool:
    return any(_walk_images(directory))


def _get_name(path: Path) -> str:
    return unicodedata.normalize("NFC", path.name)


def _scan_directory(directory: Path) -> Iterator[os.DirEntry[str]]:
    """Yield the entries that are neither hidden nor created by a tool."""
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith((".", *_TOOL_DIRECTORY_PREFIXES)):
                continue
            if entry.is_symlink() and not Path(entry).exists() and not is_ignored_file(entry.path):
                raise BadInput(f"has {entry.path}, a broken link to {Path(entry).readlink()}")
            yield entry


def _walk_images(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    """`ancestors` stops the recursion at a link to a directory above."""
    for entry in _scan_directory(directory) if (resolved := directory.resolve()) not in ancestors else ():
        if entry.is_dir():
            yield from _walk_images(Path(entry), ancestors | {resolved})
        elif is_image_file(entry.path):
            yield entry.path


def _sort_files(files: Iterable[str]) -> list[str]:
    """Sort in an order that depends neither on the operating system nor on the extensions."""
    return sorted(
        files, key=lambda file: (unicodedata.normalize("NFC", file).rpartition(".")[0].casefold(), file)
    )


def _list_subdirectories(directory: Path) -> list[Path]:
    """Return those that contain images at any depth."""
    resolved = directory.resolve()
    paths = (Path(entry) for entry in _scan_directory(directory) if entry.is_dir())
    return sorted((path for path in paths if any(_walk_images(path, frozenset([resolved])))), key=_get_name)


def _descend_wrappers(directory: Path) -> Path:
    """Skip directories that only wrap another, as in `archive/data` and `train/train`."""
    while len(children := _list_subdirectories(directory)) == 1 and _list_subdirectories(children[0]):
        if parse_split_name(children[0].name) == "train" and parse_split_name(directory.name) != "train":
            grandchildren = _list_subdirectories(_descend_wrappers(children[0]))
            if not _find_splits(grandchildren):
                break
        directory = children[0]
    return directory


def _has_classes(directory: Path) -> bool:
    return len(_list_subdirectories(_descend_wrappers(directory))) > 1


def _find_splits(subdirectories: list[Path]) -> dict[str, Path]:
    """Return nothing if the names only look like splits, as the classes `train` and `test_tube` do."""
    named = [(split, path) for path in subdirectories if (split := parse_split_name(path.name))]
    train_paths = [path for split, path in named if split == "train"]
    if not (train_paths and (len(named) == len(subdirectories) or any(map(_has_classes, train_paths)))):
        return {}
    splits: dict[str, Path] = {}
    for split, path in named:
        if (other := splits.setdefault(split, path)) != path:
            raise BadInput(
                f"has both {other.name} and {path.name} as its {split} split; "
                "name the splits train, val and test"
            )
    return splits


def _list_split_images(
    splits: dict[str, Path], subdirectories: list[Path], labelled: bool
) -> dict[str, FileLabels]:
    for path in (path for path in subdirectories if path not in splits.values()):
        if not labelled or _has_classes(path):
            raise BadInput(
                f"has images in {path.name}, beside its splits; they are called train, val and test"
            )
        Note.give(f"{path} is ignored: it is not a split, and has no class directories")
    if not labelled:
        return {split: _list_unlabelled_images(path) for split, path in splits.items()}
    files = {"train": _list_labelled_images(_descend_wrappers(splits.pop("train")))}
    classes = {*files["train"].values()}
    for split, path in splits.items():
        names = {*map(_get_name, _list_subdirectories(path))}
        directory = path if names & classes else _descend_wrappers(path)
        names = {*map(_get_name, _list_subdirectories(directory))}
        if len(names) <= 1 and not names & classes:
            Note.give(
                f"{path} has no class directories, so the {split} split is taken from the training images"
            )
        elif unseen := names - classes:
            raise BadInput(
                f"has the class {min(unseen)} among its {split} images, and no training image of it"
            )
        else:
            files[split] = _list_labelled_images(directory)
    return files


def _list_splits_in_classes(classes: list[Path]) -> dict[str, FileLabels]:
    """Read the layout `cat/train`, `cat/test`, `dog/train`. Return nothing for any other."""
    files: dict[str, FileLabels] = {}
    for directory in classes:
        splits = _find_splits(subdirectories := _list_subdirectories(directory))
        if not splits or len(splits) < len(subdirectories):
            return {}
        for split, path in splits.items():
            files.setdefault(split, {}).update(_list_unlabelled_images(path, _get_name(directory)))
    return files


def _check_for_unrecognised_splits(root: Path, subdirectories: list[Path]) -> None:
    """Two directories with the same subdirectories may be splits, or classes with the same subgroups."""
    names = {
        path: {*map(_get_name, _list_subdirectories(_descend_wrappers(path)))} for path in subdirectories
    }
    counts = Counter(name for children in names.values() for name in children)
    for path, children in names.items():
        shared = sorted(name for name in children if counts[name] > 1)
        if len(shared) >= max(2, len(children) / 2):
            other = next(other for other in names if other != path and shared[0] in names[other])
            raise BadInput(
                f"is ambiguous: {path.name} and {other.name} in {root} both contain a directory {shared[0]}. "
                "If they are splits, name them train, val and test; "
                "if they are classes, move them into a directory named train"
            )


def _list_unlabelled_images(directory: Path, label: str = "") -> FileLabels:
    return dict.fromkeys(_sort_files(_walk_images(directory)), label)


def _list_labelled_images(directory: Path) -> FileLabels:
    if not (classes := _list_subdirectories(directory)):
        example = Path(next(_walk_images(directory))).name
        raise BadInput(f"needs a folder for each class in {directory}; {example} stands in none")
    for path in directory.glob(".*/"):
        if not path.name.startswith(_TOOL_DIRECTORY_PREFIXES) and contains_images(path):
            raise BadInput(
                f"has images in the hidden directory {path}; "
                "remove the dot from its name if it is a class, and otherwise move it away"
            )
    class_names = {path.name for path in classes}
    if ignored := sorted(
        entry.name
        for entry in _scan_directory(directory)
        if (entry.name not in class_names if entry.is_dir() else is_image_file(entry.path))
    ):
        Note.give(
            f"ignored in {directory}, as directories without images or images without a class: "
            f"{', '.join(ignored[:5])}" + (f" and {len(ignored) - 5:,} more" if len(ignored) > 5 else "")
        )
    return {file: _get_name(path) for path in classes for file in _sort_files(_walk_images(path))}
