"""A table as a file: every column for programs, a digest for readers. Users' text stays text in each."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from ablation.report.files import replacing

Digest = Callable[[pd.DataFrame], pd.DataFrame]

_LATEX = str.maketrans(
    {
        **{character: rf"\{character}" for character in "&%$#_{}"},
        # After the line before, a bracket or a star would be read as an option of its break.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)
# An underscore inside a word is no markup.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def write_table(table: pd.DataFrame, digest: Digest, path: Path) -> None:
    with replacing(path) as partial:
        if path.suffix.lower() == ".parquet":
            table.to_parquet(partial, index=False)
        else:
            partial.write_text(table_text(table, digest, path.suffix.lower()), encoding="utf-8")


def table_text(table: pd.DataFrame, digest: Digest, suffix: str) -> str:
    if suffix == ".csv":
        # A spreadsheet would run a cell that starts like a formula.
        texts = {name: column for name, column in table.items() if pd.api.types.is_string_dtype(column.dtype)}
        quoted = {
            str(name): each.str.replace(r"^(\s*[=+\-@])", r"'\1", regex=True) for name, each in texts.items()
        }
        return table.assign(**quoted).to_csv(index=False, lineterminator="\n")
    if suffix == ".json":
        # pandas' own writer keeps only so many decimals, which would turn a small rate into 0.
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        return json.dumps(rows, indent=1, allow_nan=False) + "\n"
    return (_markdown if suffix == ".md" else _latex)(digest(table))


def heading(column: str) -> str:
    return column.rpartition(".")[2].replace("_", " ").replace("mse", "MSE").replace("psnr", "PSNR")


def is_wordy(cells: pd.Series[str]) -> bool:
    """Words stand on the left of a column, and numbers on the right."""
    return any(cell and not re.fullmatch(r"[-+\d][-+\d.,e± ]*(to .*|\(edge\))?", cell) for cell in cells)


def _markdown(cells: pd.DataFrame) -> str:
    def line(row: Iterable[str]) -> str:
        return "| " + " | ".join(_MARKDOWN.sub(r"\\\g<0>", cell) for cell in row) + " |\n"

    rule = "|" + "---|" * len(cells.columns) + "\n"
    return line(cells.columns) + rule + "".join(map(line, cells.itertuples(index=False)))


def _latex(cells: pd.DataFrame) -> str:
    """A tabular for the booktabs package."""

    def escaped(cell: str) -> str:
        return re.sub(r"(?<!\S)-(?=\d)", "$-$", cell.translate(_LATEX))

    short = cells.map(escaped).rename(columns=lambda name: escaped(heading(name)))
    alignment = "".join("l" if is_wordy(cells[name]) else "r" for name in cells)
    return short.to_latex(index=False, escape=False, column_format=alignment)
