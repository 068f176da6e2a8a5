"""The code that a user's model imports from outside its own files: libraries, and the user's own modules.

Libraries are identified by their version, and the user's modules by a digest of their source.
"""

import ast
import hashlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import NamedTuple

import psutil

from ablation.errors import AblationError
from ablation.spec.source_analysis import list_imports, normalise_source

# The prefixes of their keys in a run's provenance.
LIBRARY, MODULE = "library ", "module "

_INSTALLATION_DIRECTORIES = {"site-packages", "dist-packages"}
# Training scripts import these for logging, plots and arguments. No model's result depends on their version.
_IGNORED_PACKAGES = frozenset({
    "__main__", "ablation", "click", "matplotlib", "mlflow", "pytest", "rich", "seaborn", "tensorboard",
    "tensorboardX", "torchinfo", "torchsummary", "tqdm", "typer", "typing_extensions", "wandb",
})  # fmt: skip


class _UserModule(NamedTuple):
    file: Path
    digest: str
    imports: frozenset[str]


# As they were when this process first used them, which is what its imported modules hold.
_user_modules: dict[str, _UserModule] = {}


def find_dependencies(module_names: Iterable[str]) -> dict[str, str]:
    """Return the provenance entries of these modules, and of all that the user's among them import."""
    dependencies: dict[str, str] = {}
    pending, visited = set(module_names), set[str]()
    while pending:
        visited.add(name := pending.pop())
        package = name.partition(".")[0]
        if package in _IGNORED_PACKAGES or package in sys.stdlib_module_names:
            continue
        if version := _get_library_version(package):
            dependencies[LIBRARY + package] = version
            continue
        if module := _get_user_module(name):
            dependencies[MODULE + name] = module.digest
            pending |= module.imports - visited
        pending |= {name.rpartition(".")[0] or name} - visited
    return dependencies


def unload_edited_modules(module_names: Iterable[str]) -> bool:
    """Make the next import read the user's modules again if one was edited. Returns whether one was.

    `module_names` may have been imported before this package first saw them, as in a notebook.
    """
    known = dict(_user_modules)
    find_dependencies(module_names)
    process_start = psutil.Process().create_time()
    is_edited = any(_read_module(name, module.file) != module for name, module in known.items()) or any(
        name in sys.modules and _user_modules[name].file.stat().st_mtime > process_start
        for name in _user_modules.keys() - known.keys()
    )
    if is_edited:
        packages = {name.partition(".")[0] for name in _user_modules}
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]
        _user_modules.clear()
        importlib.invalidate_caches()
        find_dependencies(module_names)
    return is_edited


def find_mismatches(expected: Mapping[str, str]) -> dict[str, str]:
    """Return this process's value for each entry of `expected` that differs. Absent modules are skipped."""
    actual = find_dependencies(key.partition(" ")[2] for key in expected if key.startswith((LIBRARY, MODULE)))
    return {key: actual[key] for key in expected.keys() & actual.keys() if actual[key] != expected[key]}


def check_dependencies(expected: Mapping[str, str]) -> None:
    """Raise AblationError unless this worker has the code under which the driver records its runs."""
    for key, value in find_mismatches(expected).items():
        if key.startswith(LIBRARY):
            raise AblationError(f"the {key} is {value} on this worker and {expected[key]} on the driver")
        raise AblationError(f"the {key} was edited after the sweep started, or differs on this worker")


def _get_library_version(package: str) -> str | None:
    """Return None for a package that is absent, or is not installed in site-packages."""
    location = _find_location(package)
    is_installed = location is not None and _INSTALLATION_DIRECTORIES & {*location.parts}
    return _read_library_version(package) if is_installed else None


@cache
def _read_library_version(package: str) -> str | None:
    try:
        distribution = importlib.metadata.distribution(package)
    except importlib.metadata.PackageNotFoundError:
        if not (names := importlib.metadata.packages_distributions().get(package)):
            return None
        distribution = importlib.metadata.distribution(min(names))
    version = distribution.version.partition("+")[0]  # builds for a CPU and for CUDA define the same models
    origin = distribution.origin
    if not (hasattr(origin, "dir_info") or hasattr(origin, "vcs_info")):
        return version
    # It was installed from a checkout, which may have been edited without a new version number.
    hashes = sorted(
        file.hash.value for file in distribution.files or () if file.suffix == ".py" and file.hash
    )
    return f"{version}+{_hash_bytes(''.join(hashes).encode())}"


def _get_user_module(name: str) -> _UserModule | None:
    if name not in _user_modules:
        file = _find_location(name)
        if file and (module := _read_module(name, file)):
            _user_modules[name] = module
    return _user_modules.get(name)


def _find_location(name: str) -> Path | None:
    """Return the module's file, or a namespace package's directory, without importing any parent."""
    package, *parts = name.split(".")
    try:
        spec = importlib.util.find_spec(package)
    except ImportError, ValueError:
        return None
    if spec is None:
        return None
    directories = list(map(Path, spec.submodule_search_locations or ()))
    location = Path(spec.origin) if spec.has_location and spec.origin else next(iter(directories), None)
    for part in parts:
        names = [f"{part}/__init__.py", *(part + suffix for suffix in all_suffixes()), part]
        candidates = (directory / name for directory in directories for name in names)
        location = next(filter(Path.exists, candidates), None)
        directories = [directory / part for directory in directories]
    return location


def _read_module(name: str, file: Path) -> _UserModule | None:
    try:
        content = file.read_bytes()
    except OSError:
        return None
    imports: set[str] = set()
    with suppress(SyntaxError, ValueError):  # an extension module is identified by its bytes
        package = name if file.stem == "__init__" else name.rpartition(".")[0]
        for statement in (statement for statement in list_imports(ast.parse(content)) if statement.is_active):
            with suppress(ImportError):
                imports.add(importlib.util.resolve_name("." * statement.level + statement.name, package))
        content = normalise_source(content).encode()
    return _UserModule(file, _hash_bytes(content), frozenset(imports))


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
