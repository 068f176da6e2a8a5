"""Takes each trial from its proposal, through its turns in the race, to its end."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ablation.analysis.pareto import merits
from ablation.api.attempts import Attempts
from ablation.api.budget import Budget
from ablation.api.costs import Costs
from ablation.api.intake import Intake
from ablation.api.progress import Progress
from ablation.api.provenance import ProvenanceTracker
from ablation.api.weight_recovery import WeightRecovery
from ablation.errors import AblationError, Note
from ablation.nn.cost import count_parameters, count_work
from ablation.search.forecast import Forecast, rung_epochs
from ablation.search.listed import Listed
from ablation.search.race import Race, Turn
from ablation.search.search import Search
from ablation.spec import own_code
from ablation.spec.config import Config, get_run_key
from ablation.spec.settings import FaultSettings
from ablation.spec.space import config_of
from ablation.store.checkpoints import Checkpoints
from ablation.store.entries import StudyEntry, Trial
from ablation.store.follower import Follower
from ablation.store.record import Record
from ablation.store.weights import Keeper
from ablation.train.job import (
    UNFUSED_REASON,
    Baggage,
    Checkpoint,
    EpochReport,
    Job,
    Report,
    RunFailure,
    estimate_bytes,
)

FAILURES_IN_A_ROW = 5


@dataclass
class _Open:
    trial: Trial
    config: Config
    attempts: Attempts = field(default_factory=Attempts)
    # Of the job that was handed out last.
    seeds: tuple[int, ...] = ()
    epochs: list[EpochReport] = field(default_factory=list)
    is_cut_short: bool = False


class Sweep:
    """The agenda that the cluster works through. A result is recorded before anything else hears of it."""

    def __init__(
        self,
        costs: Costs,
        record: Record,
        study: StudyEntry,
        earlier: list[tuple[Trial, Config]],
        search: Search | Listed,
        follower: Follower,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._costs, self._shape, self._record, self._study = costs, costs.shape, record, study
        self._follower, self._on_progress = follower, on_progress
        self.search = search
        self.progress = Progress(study, study.budget)
        self._budget = Budget(record, study, self.progress)
        self._weights = Keeper(record, study, [trial for trial, _ in earlier])
        self._provenance = ProvenanceTracker(study)
        self._checkpoints = Checkpoints(record.folder, study, self._get_run_key)
        self._faults = FaultSettings(**study.description["faults"])
        self._race = Race(study.metric, study.seeds, search.settings)
        self._next_number = len(earlier)
        self._open: dict[int, _Open] = {}
        self._failures_in_a_row = 0
        self._unfused_reasons: set[str] = set()
        self._intake = Intake(record, study, self._weights, self._provenance, (trial for trial, _ in earlier))
        self._resume(earlier)
        self._checkpoints.keep_only(entry.trial for entry in self._open.values())
        self._budget.keep_time(self._next_number)
        on_progress(self.progress)

    @property
    def trials_left(self) -> int:
        return self._budget.limit - self.progress.ended.total()

    @property
    def seeds_at_a_time(self) -> int:
        return 1 if self._race.stopping else self._study.seeds

    def plan_weight_recovery(self) -> WeightRecovery:
        """Call this once every trial has ended."""
        runs = self._weights.find_missing([row["trial"] for row in self.progress.front])
        return WeightRecovery(runs, self._create_job, self._weights)

    def next_job(self, device: str) -> tuple[int, Job] | None:
        while turn := self._race.next_turn(may_put_off=True) or self._add_trial() or self._race.next_turn():
            entry = self._open[turn.number]
            trial = entry.trial
            if not turn.seeds:
                self._close(entry, turn.beaten_by)
                continue
            if trial.error or trial.stop:
                self._record.amend(self._study, trial, error=None, stop=None)
            if reused := self._intake.reuse(trial, entry.config, device):
                for run in reused:
                    self._race.add_run(trial.number, run.val_scores)
                self._rest(entry)
                continue
            self._follower.trial_changed(trial.number)
            return trial.number, self._job(entry, turn.seeds)
        return None

    def baggage(self, number: int) -> Baggage:
        trial, seeds = self._open[number].trial, self._open[number].seeds
        return Baggage(self._checkpoints.get(trial, seeds), own_code.code_of(trial.settings.values()))

    def goes_on(self, number: int, reports: list[Report]) -> bool:
        entry = self._open[number]
        for report in reports:
            if isinstance(report, EpochReport) and self._race.stopping:
                entry.epochs[report.number - 1 :] = [report]
                entry.is_cut_short = not self._race.goes_on(number, report.number, report.epoch.val_score)
        return not entry.is_cut_short

    def report(self, number: int, reports: list[Report]) -> None:
        entry, running = self._open[number], self.progress.running
        running.setdefault(number, len(entry.trial.runs) / self._study.seeds)
        for report in reports:
            if isinstance(report, EpochReport):
                self._follower.epoch_ended(number, report)
                running[number] += 1 / (entry.config.train.epochs * self._study.seeds)
            elif isinstance(report, RunFailure):
                entry.attempts.hear(report)
            elif isinstance(report, Checkpoint):
                self._checkpoints.put(entry.trial, report)
                entry.attempts.advance()
            else:
                self._race.add_run(number, self._intake.add(entry.trial, report).val_scores)
                self._checkpoints.drop(entry.trial, report.seed)
                entry.attempts.advance()
                self._follower.trial_changed(number)
                self._note_unfused_training(report.environment.get(UNFUSED_REASON))
                self.progress.devices.add(report.environment["device"])
        self._on_progress(self.progress)

    def end(self, number: int, error: str | None) -> None:
        entry = self._open[number]
        self.progress.running[number] = len(entry.trial.runs) / self._study.seeds
        if not entry.trial.missing(self._study.seed_range):
            return self._close(entry)
        if entry.is_cut_short:
            curve = [each.epoch for each in entry.epochs]
            self._note_stop(entry.trial, curve=curve, seconds=entry.epochs[-1].seconds)
        elif not entry.trial.runs.keys() >= {*entry.seeds}:
            entry.attempts.fail(error)
        if not entry.attempts.are_spent:
            return self._rest(entry)
        self._record.amend(self._study, entry.trial, error=entry.attempts.error)
        self._close(entry)

    def _note_unfused_training(self, reason: str | None) -> None:
        if reason and reason not in self._unfused_reasons:
            self._unfused_reasons.add(reason)
            Note.give(f"a GPU trains with the slower unfused layers, since the kernels cannot run: {reason}")

    def _job(self, entry: _Open, seeds: int) -> Job:
        trial, config, alone = entry.trial, entry.config, entry.attempts.must_be_alone
        entry.seeds = trial.missing(self._study.seed_range)[: 1 if alone else seeds]
        entry.epochs, entry.is_cut_short = [], False
        rungs = rung_epochs(config.train.epochs) if self._race.stopping and not trial.runs else ()
        return replace(
            self._create_job(trial, entry.seeds, config), rungs=tuple(rungs), wants_whole_gpu=alone
        )

    def _create_job(self, trial: Trial, seeds: tuple[int, ...], config: Config | None = None) -> Job:
        config = config or config_of(trial.settings)
        outputs = count_work(config.network, self._shape).outputs
        return Job(
            config,
            seeds,
            estimate_bytes(trial.parameters, outputs, config.train.batch_size),
            self._weights.wants_any,
            faults=self._faults,
            provenance=self._provenance.get_provenance(config),
        )

    def _get_run_key(self, trial: Trial) -> str:
        """Of an open trial."""
        return get_run_key(trial.config, self._provenance.get_provenance(self._open[trial.number].config))

    def _resume(self, earlier: list[tuple[Trial, Config]]) -> None:
        """A stopped trial stays so only while a complete one still beats it."""
        for trial in self._record.in_detail(self._study.name, range(len(earlier))):
            self._enter(trial, earlier[trial.number][1])
            if not trial.missing(self._study.seed_range):
                self._race.leave(trial.number)
        for trial, config in earlier:
            row = trial.row(self._study, driven=True)
            if not trial.missing(self._study.seed_range):
                self.search.recall(trial.number, config, float(merits(row)))
                self.progress.add(row)
            elif (turn := self._race.turn_of(trial.number)) and not turn.seeds:
                if trial.stopped_by is None or self._cost(earlier[trial.stopped_by][0]) > self._cost(trial):
                    self._note_stop(trial, by=turn.beaten_by)
                self.search.recall(trial.number, config, *self._race.outlook(trial.number))
                self._race.leave(trial.number)
                self.progress.add(trial.row(self._study, driven=True))
            else:
                if trial.stop:
                    self._note_stop(trial, by=None)
                self.search.begin(trial.number, config)
                self._admit(trial, config)

    def _enter(self, trial: Trial, config: Config) -> None:
        stopped_at = Forecast(*trial.stop["forecast"]) if trial.stop else None
        self._race.enter(trial.number, self._cost(trial), config.train.epochs, stopped_at)
        for run in trial.runs.values():
            self._race.add_run(trial.number, run.val_scores)

    def _cost(self, trial: Trial) -> float:
        return float(getattr(trial, self._study.cost))

    def _admit(self, trial: Trial, config: Config) -> None:
        self._open[trial.number] = _Open(trial, config)
        self._weights.opened(trial)
        self._rest(self._open[trial.number])

    def _rest(self, entry: _Open) -> None:
        self._race.rest(entry.trial.number)
        self.search.expect(entry.config, *self._race.outlook(entry.trial.number))

    def _note_stop(self, trial: Trial, **facts: Any) -> None:
        if forecast := self._race.forecast(trial.number):  # a trial that diverged needs no other reason
            bare = {"by": None, "forecast": [*forecast], "curve": [], "seconds": 0}
            stop = {**(trial.stop or bare), **facts}
            if stop != trial.stop:
                self._record.amend(self._study, trial, stop=stop)

    def _add_trial(self) -> Turn | None:
        """Its first turn, or None if the budget or the space is spent."""
        if self._next_number < self._budget.limit:
            self._budget.keep_time(self._next_number)
        if self._next_number >= self._budget.limit:
            return None
        if not (config := self.search.propose(self._next_number)):
            self._budget.end_at(self._next_number)  # the space is exhausted
            self._on_progress(self.progress)
            return None
        trial = Trial(
            number=self._next_number,
            config=config.identity,
            settings=config.settings,
            parameters=count_parameters(config.network, self._shape),
            flops=count_work(config.network, self._shape).flops,
            created=time.time(),
            latency=self._costs.latency(config.network),
        )
        self._record.add_trial(self._study, trial)
        self._next_number += 1
        self._enter(trial, config)
        self._admit(trial, config)
        return self._race.next_turn(may_put_off=True)

    def _close(self, entry: _Open, beaten_by: int | None = None) -> None:
        if beaten_by is not None:
            self._note_stop(entry.trial, by=beaten_by)
        row = entry.trial.row(self._study, driven=True)
        failed = row["state"] == "failed"
        merit, spread = self._race.outlook(entry.trial.number)
        self.search.tell(entry.config, None if failed else merit, spread)
        self._race.leave(entry.trial.number)
        if not failed:
            self._checkpoints.drop(entry.trial)
        del self._open[entry.trial.number]
        self.progress.running.pop(entry.trial.number, None)
        self._follower.trial_changed(entry.trial.number)
        self.progress.add(row)
        self._weights.closed(entry.trial, {each["trial"] for each in self.progress.front})
        self._budget.keep_time(self._next_number)
        self.progress.latest = row | {"arm": self._study.arm_names.get(entry.trial.config)}
        self._on_progress(self.progress)
        self._failures_in_a_row = self._failures_in_a_row + 1 if failed else 0
        if self._failures_in_a_row == min(FAILURES_IN_A_ROW, self._budget.limit):
            which = (
                "every trial"
                if self._failures_in_a_row == self._budget.limit
                else f"{FAILURES_IN_A_ROW} trials in a row"
            )
            raise AblationError(f"{which} failed, the last with {row['error']}")
