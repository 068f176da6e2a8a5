"""A result as a table or as a figure, by its file's extension."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from ablation.report.files import FIGURE_SUFFIXES, write_figure
from ablation.report.tables import Digest, write_table


def write_result(table: pd.DataFrame, digest: Digest, draw: Callable[[], Any], path: Path | None) -> None:
    """`draw` should import its figure, since Matplotlib is slow to load."""
    if path and path.suffix.lower() in FIGURE_SUFFIXES:
        write_figure(draw, path)
    elif path:
        write_table(table, digest, path)
