"""Where exports go."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ablation.errors import BadInput

TABLE_SUFFIXES = (".csv", ".json", ".parquet", ".md", ".tex")
FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def file_name(study: str) -> str:
    """A study's name may hold what a file's cannot."""
    return re.sub(r"[^\w.-]+|^\.", "_", study)


def check_output(path: Path, suffixes: tuple[str, ...]) -> Path:
    if path.suffix.lower() not in suffixes:
        raise BadInput(f"cannot write {path}: the name must end in one of {', '.join(suffixes)}")
    return path.expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch file that takes `path`'s place once whole, so a failure spares an earlier export."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ablation-") as folder:
            yield (partial := Path(folder, path.name))
            partial.replace(path)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror or error}") from None


def write_figure(draw: Callable[[], Any], path: Path) -> None:
    from ablation.report.style import paper_style  # Matplotlib is slow to import

    with paper_style(), replacing(path) as partial:
        draw().savefig(partial)
