"""Runs an ablation: the rates first, if they are tuned, and then the arms."""

from dataclasses import replace

from ablation.analysis.pareto import merits
from ablation.api.planning import CheckedStudy
from ablation.api.resuming import describe_study, describe_tuning, earlier_among
from ablation.api.workshop import Work
from ablation.errors import AblationError
from ablation.search.designs import Arm
from ablation.search.listed import Listed
from ablation.search.rates import at_best_rate, at_rates
from ablation.spec.config import ArmEntry, Config
from ablation.spec.settings import DEFAULTS
from ablation.store.entries import StudyEntry
from ablation.store.record import Record


def run_ablation(checked: CheckedStudy, record: Record, work: Work) -> None:
    def train(study: StudyEntry, configs: list[Config]) -> None:
        earlier = earlier_among(checked, record, study, configs)
        settings = [config.settings for config in configs]
        keys = dict.fromkeys(key for each in settings for key in each)
        differing = [key for key in keys if _differs(key, {each.get(key) for each in settings})]
        study = replace(study, budget=len({config.identity for config in configs}), searched=differing)
        work(record.save_study(study), earlier, Listed(configs))

    study, arms, rates = describe_study(checked, record), checked.arms, checked.plan.rates
    if rates:
        candidates = [config for arm in arms for config in at_rates(arm.config, rates)]
        tuning = describe_tuning(study)
        with record.driving(tuning.name):
            train(tuning, candidates)
        found = _merits(record, tuning)
        arms = [at_best_rate(arm, rates, found) for arm in arms]
    entries = [_entry(checked, designed, tuned) for designed, tuned in zip(checked.arms, arms, strict=True)]
    train(replace(study, arms=entries), [arm.config for arm in arms])


def _differs(key: str, values: set[object]) -> bool:
    """A setting that does nothing is no difference, but one left to the family is."""
    return len(values if DEFAULTS.get(key) is None else values - {None}) > 1


def _merits(record: Record, tuning: StudyEntry) -> dict[str, float]:
    rows = {trial.config: trial.row(tuning, driven=False) for trial in record.trials(tuning.name)}
    for row in rows.values():
        if row["state"] == "failed":
            raise AblationError(
                f"trial {row['trial']} of {tuning.name} failed with {row['error']}\n"
                "Every arm must try every rate; the same command tries it again."
            )
    return {config: float(merits(row)) for config, row in rows.items()}


def _entry(checked: CheckedStudy, designed: Arm, tuned: Arm) -> ArmEntry:
    return ArmEntry(
        name=tuned.name,
        config=tuned.config.identity,
        parameters=checked.count_parameters(tuned.config.network),
        settings=designed.config.settings,
        levels=tuned.levels,
        note=tuned.note,
        rate_at_edge=tuned.rate_at_edge,
    )
