"""A user's Python file with the files beside it that it imports, as text that can be stored and sent."""

import ast
import hashlib
import importlib.util
import json
import sys
import tempfile
import tokenize
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.machinery import PathFinder
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from ablation.errors import BadInput
from ablation.spec.source_analysis import Import, list_imports, normalise_source

MAX_CODE_BYTES = 2_000_000
_ENTRY = "ablation_user_file"
_PACKAGE_ALIAS = "ablation_user_package"


def hash_code(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Bundle:
    # Paths and their text. The first is the file that the study names. Paths start from its directory, or if
    # it imports from its package, from the directory that contains the package.
    files: tuple[tuple[str, str], ...]

    @classmethod
    def read(cls, file: Path) -> Bundle:
        """Its errors complete a sentence about a key."""
        root, texts = _read_imported_files(file)
        paths = [path.relative_to(root).as_posix() for path in texts]
        package = paths[0].partition("/")[0]
        if "/" in paths[0] and (
            package == "ablation" or "." in package or package in sys.stdlib_module_names
        ):
            paths = [
                _PACKAGE_ALIAS + path.removeprefix(package) if path.startswith(f"{package}/") else path
                for path in paths
            ]
        first, *others = zip(paths, texts.values(), strict=True)
        return cls((first, *sorted(others)))

    @cached_property
    def digest(self) -> str:
        """It ignores comments, docstrings, formatting and the first file's name."""
        return self._hash_files(normalise_source)

    @property
    def text_digest(self) -> str:
        """The digest by which store format 3 and model file format 2 name code."""
        return self._hash_files(str)

    @cached_property
    def external_imports(self) -> frozenset[str]:
        """The modules that it imports and does not contain."""
        imports = (statement for _, text in self.files for statement in list_imports(ast.parse(text)))
        names = (statement.name for statement in imports if statement.is_active and not statement.level)
        return frozenset(name for name in names if not self.contains_module(name))

    def contains_module(self, name: str) -> bool:
        return name.partition(".")[0] in self._top_level_names

    def list_changed_files(self, other: Bundle) -> list[str]:
        """Return the paths of the files whose code differs in `other`."""
        ours, theirs = (
            {
                path if index else self.files[0][0]: normalise_source(text)
                for index, (path, text) in enumerate(files)
            }
            for files in (self.files, other.files)
        )
        return [path for path in ours | theirs if ours.get(path) != theirs.get(path)]

    def _hash_files(self, transform: Callable[[str], str]) -> str:
        (_, entry), *others = ((path, transform(text)) for path, text in self.files)
        return hash_code([entry, others])

    @cached_property
    def _package(self) -> tuple[str, ...]:
        """The parts of the name of the first file's package."""
        return PurePosixPath(self.files[0][0]).parent.parts

    @cached_property
    def _top_level_names(self) -> frozenset[str]:
        paths = [path for path, _ in self.files[0 if self._package else 1 :]]
        # A file in a package may also import its siblings as a script does, unless a library has their name.
        prefix = "".join(f"{part}/" for part in self._package)
        siblings = (path.removeprefix(prefix) for path in paths if prefix and path.startswith(prefix))
        names, sibling_names = (
            {path.partition("/")[0].removesuffix(".py") for path in group} for group in (paths, siblings)
        )
        return frozenset({_ENTRY, *names, *(name for name in sibling_names if not _is_installed(name))})

    def write(self, folder: Path) -> None:
        for name, text in self.files:
            if not (path := (folder / name).resolve()).is_relative_to(folder.resolve()):
                raise BadInput(f"stored code names the file {name}, outside its own folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")

    @contextmanager
    def imported(self) -> Iterator[ModuleType]:
        """Its modules go by their names only meanwhile, so that an edited copy can be used beside it."""
        directory, modules = _unpack_bundle(self)
        file = Path(directory.name, self.files[0][0])

        def take_out() -> dict[str, ModuleType]:
            return {name: sys.modules.pop(name) for name in list(sys.modules) if self.contains_module(name)}

        hidden = take_out()
        sys.modules.update(modules)
        sys.path.insert(0, directory.name)
        sys.path.append(str(file.parent))
        try:
            if _ENTRY not in sys.modules:
                sys.modules[_ENTRY] = self._import_first_file(file)
            yield sys.modules[_ENTRY]
            modules.update(take_out())
        finally:
            take_out()
            sys.path.remove(directory.name)
            sys.path.remove(str(file.parent))
            sys.modules.update(hidden)

    def _import_first_file(self, file: Path) -> ModuleType:
        if self._package:
            return importlib.import_module(".".join([*self._package, file.stem]).removesuffix(".__init__"))
        # Under a name of ours, since the user's may be that of a library, or no identifier.
        spec = importlib.util.spec_from_file_location(_ENTRY, file)
        assert spec and spec.loader
        sys.modules[_ENTRY] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


def forget_imported_bundles() -> None:
    """Make every bundle run its files again at its next use."""
    _unpack_bundle.cache_clear()


@cache
def _unpack_bundle(bundle: Bundle) -> tuple[tempfile.TemporaryDirectory[str], dict[str, ModuleType]]:
    directory = tempfile.TemporaryDirectory(prefix="ablation-code-")
    bundle.write(Path(directory.name))
    return directory, {}


def _read_imported_files(file: Path) -> tuple[Path, dict[Path, str]]:
    """Return the directory from which imports start, and the text of `file` and of what it imports there."""
    root, pending = file.parent, [file]
    texts: dict[Path, str] = {}
    while pending:
        if (path := pending.pop()) in texts:
            continue
        texts[path], imports = _read_source(path, MAX_CODE_BYTES - sum(map(len, texts.values())))
        roots = (_find_import_root(statement, path, file) for statement in imports)
        if (highest := min(filter(None, [root, *roots]), key=lambda path: len(path.parts))) != root:
            root, texts = highest, {}
            initialisers = (
                parent / "__init__.py" for parent in file.parents[: len(file.parent.parts) - len(root.parts)]
            )
            pending = [*filter(Path.is_file, initialisers), file]
            continue
        for statement in imports:
            pending += _resolve_import(statement, path, root, file.parent)
    return root, texts


def _read_source(path: Path, max_bytes: int) -> tuple[str, list[Import]]:
    try:
        if path.stat().st_size > max_bytes:
            raise BadInput(f"names more than the limit of {MAX_CODE_BYTES:,} bytes of code")
        with tokenize.open(path) as stream:
            text = stream.read()
        return text, list(list_imports(ast.parse(text)))
    except OSError as error:
        raise BadInput(f"cannot be read from {path}: {error.strerror}") from None
    except (SyntaxError, UnicodeError) as error:
        raise BadInput(f"names {path}, which is not valid Python: {error}") from None


def _find_import_root(statement: Import, importer: Path, entry: Path) -> Path | None:
    """Return the directory above the package that `statement` imports from, if `entry` is in that package."""
    if statement.is_optional or not statement.is_active:
        return None
    if statement.level:
        return importer.parents[: statement.level + 1][-1]
    package = statement.name.partition(".")[0]
    if _list_module_files(entry.parent, statement.name):
        return None
    roots = (parent.parent for parent in entry.parents if parent.name == package)
    root = next((root for root in roots if _list_module_files(root, statement.name)), None)
    return None if root is None or package == "ablation" or _is_installed(package) else root


def _resolve_import(statement: Import, importer: Path, root: Path, entry_directory: Path) -> list[Path]:
    """Return the files under `root` that `statement` would run."""
    if statement.level:
        start = importer.parents[: statement.level][-1]
        return _list_module_files(start, statement.name) if start.is_relative_to(root) else []
    package = statement.name.partition(".")[0]
    if package == "ablation":  # the file may be in a checkout of this package
        return []
    if files := _list_module_files(root, statement.name):
        return files
    return (
        []
        if root == entry_directory or _is_installed(package)
        else _list_module_files(entry_directory, statement.name)
    )


def _list_module_files(directory: Path, name: str) -> list[Path]:
    parts = name.split(".")
    paths = (directory.joinpath(*parts[:length]) for length in range(1, len(parts) + 1))
    candidates = (
        file for path in paths for file in (path.with_name(f"{path.name}.py"), path / "__init__.py")
    )
    return list(filter(Path.is_file, candidates))


def _is_installed(package: str) -> bool:
    """Return whether `package` can be imported whatever the working directory is."""
    search_path = [
        path for path in sys.path[0 if sys.flags.safe_path else 1 :] if path and "ablation-code-" not in path
    ]
    return any(
        finder.find_spec(package, search_path if finder is PathFinder else None) for finder in sys.meta_path
    )
