"""A stored study as Optuna's own tools expect it."""

import warnings
from typing import Any

import optuna
import pandas as pd
from optuna.trial import TrialState

from ablation.analysis.pareto import cost_column
from ablation.search.samplers import distributions_of
from ablation.spec.domains import Choices, Range
from ablation.spec.metrics import metric_of

_STATES = {"complete": TrialState.COMPLETE, "stopped": TrialState.PRUNED, "running": TrialState.RUNNING}


def as_optuna(name: str, trials: pd.DataFrame, space: dict[str, Any]) -> optuna.Study:
    """The trials keep their numbers. `space` holds the stored fields of each setting's domain."""
    metric, cost = metric_of(trials), cost_column(trials)
    distributions = distributions_of(
        {
            key: Range(**space[key])
            if "low" in space.get(key, ())
            else Choices(tuple(trials[key].dropna().unique().tolist()))
            for key in trials.attrs["searched"]
        }
    )
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    directions: Any = ["minimize", "maximize" if metric.sign > 0 else "minimize"]
    study = optuna.create_study(study_name=name, directions=directions)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.set_metric_names([cost, metric.val])
    for row in trials.to_dict("records"):
        params = {key: row[key] for key in distributions if not pd.isna(row[key])}
        is_complete = row["state"] == "complete"
        trial = optuna.create_trial(
            state=_STATES.get(row["state"], TrialState.FAIL),
            values=[row[cost], row[metric.val]] if is_complete else None,
            params=params,
            distributions={key: distributions[key] for key in params},
            user_attrs={key: row[key] for key in ("state", "seeds", metric.test)},
        )
        study.add_trial(trial)
    return study
