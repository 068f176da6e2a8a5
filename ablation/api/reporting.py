"""Makes a study's report."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ablation.analysis.pareto import front
from ablation.api import DEFAULT_STORE, StrPath
from ablation.api.browsing import open_mirror
from ablation.api.comparing import Question, effect_table
from ablation.api.results import comparable_tables, published_table
from ablation.errors import AblationError, BadInput
from ablation.report.exhibits import Exhibit, exhibits
from ablation.report.files import FIGURE_SUFFIXES, check_output, file_name, replacing
from ablation.report.page import render
from ablation.report.results import Results
from ablation.report.style import paper_style
from ablation.report.tables import write_table
from ablation.store.entries import StudyEntry
from ablation.store.record import AlreadyRunning, Record
from ablation.train.job import describe

_CURVES_OF_ARMS = 18
_CURVES_OF_FRONT = 6


def make_report(
    study: str,
    *beside: str,
    store: StrPath = DEFAULT_STORE,
    output: StrPath | None = None,
    export: StrPath | None = None,
) -> Path:
    """Writes one HTML file, by default STUDY.html, logs it to MLflow, and returns its path.

    The fronts of the studies `beside` are drawn with this one's. The folder `export` also gets every figure
    as PDF, SVG and PNG, and every table as CSV, LaTeX and Markdown.
    """
    path = check_output(Path(output or f"{file_name(study)}.html"), (".html",))
    record = Record(Path(store))
    results = _results(record, study, beside)
    with paper_style():
        shown = list(exhibits(results))
        with replacing(path) as partial:
            partial.write_text(render(results, shown), encoding="utf-8")
        if export:
            for exhibit in shown:
                _export(exhibit, Path(export).expanduser())
    holder = 0 if results.study.arms or results.front.empty else int(results.front["trial"].iloc[-1])
    _log(record, results.study, holder, path)
    return path


def figures(study: str, *beside: str, store: StrPath = DEFAULT_STORE) -> dict[str, Figure]:
    """The report's Matplotlib figures, by name."""
    with paper_style():
        found = exhibits(_results(Record(Path(store)), study, beside))
        return {exhibit.name: exhibit.figure for exhibit in found if exhibit.figure}


def _results(record: Record, study: str, beside: Iterable[str]) -> Results:
    entry = record.study(study)
    if not (trials := record.trials(entry.name)):
        raise BadInput(f"{study} has no trial yet, so there is nothing to report")
    table = record.table(entry, trials)
    return Results(
        study=entry,
        table=table,
        featured=record.trials(entry.name, _featured(entry, table)),
        environments=record.environments(entry.name),
        effects=_effects(record, entry),
        beside=comparable_tables(record, entry, [study, *others])
        if (others := [name for name in beside if name != study])
        else {},
        published=published_table(entry, table),
    )


def _effects(record: Record, study: StudyEntry) -> dict[str, pd.DataFrame]:
    trials = list(record.in_detail(study.name, range(study.budget))) if study.arms else []
    tables = {
        question: effect_table(study, trials, question) for question in get_args(Question) if study.arms
    }
    return {question: table for question, table in tables.items() if table is not None}


def _featured(study: StudyEntry, table: pd.DataFrame) -> list[int]:
    if study.arms:
        return [int(number) for number in table["trial"][:_CURVES_OF_ARMS]]
    numbers = front(table)["trial"].to_numpy()
    places = np.linspace(0, len(numbers) - 1, min(len(numbers), _CURVES_OF_FRONT)).round().astype(int)
    return [int(number) for number in numbers[places]]


def _export(exhibit: Exhibit, folder: Path) -> None:
    for suffix in (".csv", ".tex", ".md"):
        write_table(exhibit.table, exhibit.digest, folder / f"{exhibit.name}{suffix}")
    for suffix in FIGURE_SUFFIXES:
        if exhibit.figure:
            with replacing(folder / f"{exhibit.name}{suffix}") as partial:
                exhibit.figure.savefig(partial)


def _log(record: Record, study: StudyEntry, number: int, path: Path) -> None:
    """To the run of an ablation's reference, or of a search's best trial."""
    try:
        with ExitStack() as stack:
            is_idle = False
            with suppress(AlreadyRunning):
                stack.enter_context(record.driving(study.name))
                is_idle = True
            [trial] = record.trials(study.name, [number])
            logged = open_mirror(record, study).attach_report(path, trial, may_write=is_idle)
    except Exception as error:
        raise AblationError(f"wrote {path}, but could not log it to MLflow: {describe(error)}") from None
    if not logged:
        raise AblationError(
            f"wrote {path}, but the running sweep has not reached MLflow yet; try again shortly"
        )
