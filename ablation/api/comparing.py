"""The effects that an ablation measured."""

import math
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd

from ablation.analysis import contrasts
from ablation.analysis.effects import compare
from ablation.analysis.pace import History, pace
from ablation.api import DEFAULT_STORE, StrPath
from ablation.errors import BadInput, suggest
from ablation.report.cells import effect_cells
from ablation.report.exporting import write_result
from ablation.report.files import FIGURE_SUFFIXES, TABLE_SUFFIXES, check_output
from ablation.spec.config import ArmEntry
from ablation.spec.keys import RATE
from ablation.spec.metrics import ACCURACY, EPOCHS
from ablation.store.entries import Row, StudyEntry, Trial, score_columns
from ablation.store.record import Record

Question = Literal["arms", "speed", "factors", "sites"]

_ERROR_RESOLUTION = 1e-12  # to which means are rounded
_CONTRASTS = {
    "arms": ("arm", contrasts.against_reference),
    "factors": ("term", contrasts.factorial),
    "sites": ("site", contrasts.shapley),
}
_NEEDS = {
    "factors": "ablate.design: factorial",
    "sites": "every subset of the sites, as from ablate.vary: {activation.sites: any}",
}


def effects(
    study: str, *, of: Question = "arms", store: StrPath = DEFAULT_STORE, output: StrPath | None = None
) -> pd.DataFrame:
    """Paired differences in test accuracy, as fractions, or in test MSE.

    `of` asks for each arm against the reference, a factorial's main effects and interactions, or the sites'
    Shapley values; `speed` compares the epochs taken instead. `output` also saves them, as a table or a
    figure by its extension.
    """
    if of not in get_args(Question):
        raise BadInput(f"there are no effects of {of}; {suggest(of, get_args(Question))}")
    path = check_output(Path(output), TABLE_SUFFIXES + FIGURE_SUFFIXES) if output else None
    record = Record(Path(store))
    entry = record.study(study)
    if not entry.arms:
        raise BadInput(
            f"{study} is no ablation, so it has no effects; its report has the importance of each setting"
        )
    table = effect_table(entry, list(record.in_detail(entry.name, range(entry.budget))), of)
    if table is None:
        raise BadInput(f"{study} has no effects of {of}: they need {_NEEDS[of]}")

    def draw() -> Any:
        from ablation.report.effect_figure import draw_effects

        return draw_effects(table)

    write_result(table, effect_cells, draw, path)
    return table


def effect_table(study: StudyEntry, trials: list[Trial], question: Question) -> pd.DataFrame | None:
    """None if the study's arms cannot answer the question. The trials need their curves."""
    if question == "speed":
        return _speed(study, trials)
    metric = study.metric
    name, contrasts_of = _CONTRASTS[question]
    if not (asked := contrasts_of(study.arms)):
        return None
    scores = {
        trial.config: {
            seed: math.nan if run.test_score is None else run.test_score for seed, run in trial.runs.items()
        }
        for trial in trials
    }
    resolution = 1 / study.description["images"]["test"] if metric is ACCURACY else _ERROR_RESOLUTION
    table = compare(list(asked.values()), scores, resolution, metric.sign)
    table.insert(0, name, pd.Series(list(asked), dtype="string"))
    table.attrs = {"measure": metric.name}
    if question == "arms":
        _add_arm_facts(table, study, trials)
    return table


def _speed(study: StudyEntry, trials: list[Trial]) -> pd.DataFrame:
    histories = {
        trial.config: {
            seed: History([] if run.diverged else [epoch.val_score for epoch in run.curve], run.seconds)
            for seed, run in trial.runs.items()
        }
        for trial in trials
    }
    table = pace(study.arms, histories, study.metric.sign)
    table.attrs = {"measure": EPOCHS.name, "metric": study.metric.name}
    return table


def _add_arm_facts(table: pd.DataFrame, study: StudyEntry, trials: list[Trial]) -> None:
    metric, by_config = study.metric, {trial.config: trial for trial in trials}
    reference, *others = (_arm_row(study, arm, by_config.get(arm["config"])) for arm in study.arms)
    facts = pd.DataFrame(others)
    table.insert(1, "parameters", facts["parameters"])
    table[_test_columns(study)] = facts[_test_columns(study)]
    table[f"reference_{metric.name}"] = reference[metric.test]
    table[[RATE, "rate_at_edge", "note"]] = facts[[RATE, "rate_at_edge", "note"]]
    table.attrs |= {"reference": reference, "tuned": bool(study.description["rates"])}


def _test_columns(study: StudyEntry) -> list[str]:
    return [name for name in score_columns(study.metric) if name.startswith("test")]


def _arm_row(study: StudyEntry, arm: ArmEntry, trial: Trial | None) -> Row:
    """An arm that has not begun has no trial yet."""
    row = trial.row(study, driven=False) if trial else {"seeds": 0, "diverged_seeds": 0}
    notes = [arm["note"], f"failed with {row['error']}" if row.get("error") else ""]
    return {
        "arm": arm["name"],
        "parameters": arm["parameters"],
        **{
            name: row.get(name, math.nan) for name in ("seeds", "diverged_seeds", *_test_columns(study), RATE)
        },
        "rate_at_edge": arm["rate_at_edge"],
        "note": "; ".join(filter(None, notes)),
    }
