"""Reads a store, and writes its tables and figures. Works while a sweep runs."""

import math
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ablation.analysis.pareto import cost_column, front, fronts_of, has_ended
from ablation.analysis.published import beside_published
from ablation.api import DEFAULT_STORE, StrPath
from ablation.errors import AblationError, BadInput, Note
from ablation.report.cells import published_cells, trial_cells
from ablation.report.exporting import write_result
from ablation.report.files import FIGURE_SUFFIXES, TABLE_SUFFIXES, check_output
from ablation.report.tables import write_table
from ablation.spec.metrics import metric_of
from ablation.store.entries import StudyEntry
from ablation.store.record import Record

if TYPE_CHECKING:
    import optuna
    from matplotlib.figure import Figure

_ENDINGS = ("complete", "diverged", "failed", "stopped")
_STUDY_COLUMNS = [
    "study", "state", "trials", "budget", "complete", "diverged", "failed",
    "best_val_accuracy", "data", "started", "best_val_mse", "stopped",
]  # fmt: skip


def trials(study: str, *, store: StrPath = DEFAULT_STORE, output: StrPath | None = None) -> pd.DataFrame:
    """A row for each trial. `output` also saves them, in the format of its extension."""
    path = check_output(Path(output), TABLE_SUFFIXES) if output else None
    record = Record(Path(store))
    table = record.table(record.study(study))
    if path:
        write_table(table, trial_cells, path)
    return table


def pareto(
    study: str,
    *beside: str,
    reaching: float | None = None,
    within: float | None = None,
    store: StrPath = DEFAULT_STORE,
    output: StrPath | None = None,
) -> pd.DataFrame:
    """The front, smallest first. With studies `beside` it, each one's front, under a column `study`.

    `reaching` keeps only the smallest trial with that validation score, and `within` the best of at most that
    cost. `output` also saves the result, as a table or, for a whole front, a figure, by its extension.
    """
    is_question = reaching is not None or within is not None
    formats = TABLE_SUFFIXES if is_question else TABLE_SUFFIXES + FIGURE_SUFFIXES
    path = check_output(Path(output), formats) if output else None
    record = Record(Path(store))
    tables = comparable_tables(record, record.study(study), [study, *beside])
    if is_question:
        tables = {name: _answer(name, front(table), reaching, within) for name, table in tables.items()}
    best = fronts_of(tables) if beside else front(tables[study])
    write_result(best, trial_cells, partial(drawn_fronts, tables), path)
    return best


def _answer(study: str, best: pd.DataFrame, reaching: float | None, within: float | None) -> pd.DataFrame:
    metric, cost = metric_of(best), cost_column(best)
    if reaching is not None and not 0 <= reaching <= (1 if metric.sign > 0 else math.inf):
        raise BadInput(
            f"reaching takes a validation {metric.word} as the CSV has it, such as 0.75; got {reaching:g}"
        )
    if best.empty:
        raise AblationError(f"{study} has no complete trial")
    small = best if within is None else best[best[cost] <= within]
    if small.empty:
        raise AblationError(
            f"{study} has no trial within {within:,.12g}: its least {cost} is {best[cost].min():,}"
        )
    if reaching is None:
        return small.tail(1)
    if (good := small[metric.sign * (small[metric.val] - reaching) >= 0]).empty:
        nearest = f"the best{'' if within is None else ' of that size'} has {small[metric.val].iloc[-1]:.4g}"
        raise AblationError(f"no trial of {study} reaches {reaching:g} on validation data; {nearest}")
    return good.head(1)


def published(study: str, *, store: StrPath = DEFAULT_STORE, output: StrPath | None = None) -> pd.DataFrame:
    """Each figure under the study file's `published`, beside the study's own test score.

    `output` also saves them, as a table or a figure by its extension.
    """
    path = check_output(Path(output), TABLE_SUFFIXES + FIGURE_SUFFIXES) if output else None
    record = Record(Path(store))
    table = record.table(entry := record.study(study))
    if (found := published_table(entry, table)) is None:
        raise BadInput(f"{study} quotes no figure; add some under published in its file, and run it again")

    def draw() -> Figure:
        from ablation.report.front_figure import draw_published

        return draw_published(table, found)

    write_result(found, published_cells, draw, path)
    return found


def published_table(study: StudyEntry, table: pd.DataFrame) -> pd.DataFrame | None:
    if not (figures := study.description["published"]):
        return None
    numbers = dict(zip(table["arm"], table["trial"], strict=True)) if study.arms else {}
    arms = {arm["name"]: numbers.get(study.arm_names[arm["config"]]) for arm in study.arms}
    return beside_published(table, figures, arms)


def comparable_tables(record: Record, study: StudyEntry, names: Iterable[str]) -> dict[str, pd.DataFrame]:
    """The trials of these studies, which must share the task and cost of `study`."""
    entries = {name: record.study(name) for name in names}
    for name, entry in entries.items():
        if entry.metric is not study.metric:
            raise BadInput(f"{name} is scored by {entry.metric.word} and {study.name} by {study.metric.word}")
        if entry.cost != study.cost:
            raise BadInput(
                f"the front of {name} is over {entry.cost}, and that of {study.name} over {study.cost}"
            )
    tables = {name: record.table(entry) for name, entry in entries.items()}
    if len({entry.data_digest for entry in entries.values()}) > 1:
        for name, entry in entries.items():
            tables[name].attrs["data"] = entry.data_label
        labels = ", ".join(f"{entry.name} on {entry.data_label}" for entry in entries.values())
        Note.give(f"these fronts are on different data, so their scores may not be comparable: {labels}")
    return tables


def studies(*, store: StrPath = DEFAULT_STORE) -> pd.DataFrame:
    """A row for each study, with its progress."""
    record = Record(Path(store))
    rows = []
    for study in record.studies():
        table = record.table(study)
        states = Counter(table["state"][has_ended(table)])
        ended = states.total()
        state = (
            "running" if record.is_driven(study.name) else "finished" if ended >= study.budget else "stopped"
        )
        best, metric = front(table), study.metric
        facts = {"study": study.name, "state": state, "trials": ended, "budget": study.budget, **states}
        facts |= {f"best_{metric.val}": best[metric.val].iloc[-1] if len(best) else math.nan}
        facts |= {
            "data": study.description["data"]["source"],
            "started": datetime.fromtimestamp(int(study.started)),
        }
        rows.append(dict.fromkeys(_ENDINGS, 0) | facts)
    return pd.DataFrame(rows, columns=_STUDY_COLUMNS)


def optuna_study(study: str, *, store: StrPath = DEFAULT_STORE) -> "optuna.Study":  # noqa: UP037 - `inspect.signature` evaluates it
    """A copy in memory, for Optuna's own plots and importances. Its objectives are the cost and the score."""
    from ablation.search.optuna_copy import as_optuna

    record = Record(Path(store))
    entry = record.study(study)
    return as_optuna(entry.name, record.table(entry), entry.description["space"])


def drawn_fronts(tables: dict[str, pd.DataFrame]) -> Figure:
    """A study alone is drawn with its dominated trials."""
    from ablation.report.front_figure import draw_front, draw_fronts

    for name, table in tables.items():
        if front(table).empty:
            raise BadInput(f"{name} has no complete trial, so there is no front to draw")
    (name, table), *others = tables.items()
    return draw_fronts(tables) if others else draw_front(table, name)
