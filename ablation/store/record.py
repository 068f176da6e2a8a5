"""The record: every study, trial and run of a store, in SQL."""

import json
import math
import unicodedata
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import sqlalchemy as sql

from ablation.errors import BadInput, suggest
from ablation.spec.config import Provenance, get_run_key
from ablation.store import migration, schema
from ablation.store.database import Held
from ablation.store.entries import StudyEntry, Trial, confirmation_of, score_columns, to_frame
from ablation.store.location import check_writable, open_database, store_folder
from ablation.store.servers import database_server
from ablation.train.job import Epoch, RunResult

_TRIALS_PER_READ = 200
_DETAILS = ("environment", "curve")
_SUMMARY = tuple(each.name for each in fields(RunResult) if each.name not in (*_DETAILS, "weights"))


class AlreadyRunning(BadInput):
    """Another process is driving the study."""


class Record:
    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self.folder = store_folder(folder)
        if create:
            check_writable(self.folder)
        self._database = open_database(self.folder, create)
        self.place = self._database.name if database_server() else str(self.folder)  # for messages
        if create:
            self._create()
        self._exists = self._database.exists() and self._check_format()

    def _create(self) -> None:
        def create_tables(connection: sql.Connection) -> None:
            schema.metadata.create_all(connection)
            connection.execute(schema.store_format.insert().values(version=schema.FORMAT))

        try:
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot use {self.folder} as the store: {error.strerror}") from None
        with self._database.lock("record", math.inf):
            if not self._check_format():
                self._database.prepare()
                self._database.write(create_tables)
            self._database.write(migration.upgrade)

    def _check_format(self) -> bool:
        """Whether the record has been set up."""
        version = self._database.read(migration.stored_format)
        if (version or 0) > schema.FORMAT:
            formats = f"has format {version}, and this release reads up to format {schema.FORMAT}"
            raise BadInput(f"the store {self.place} {formats}; upgrade ablation")
        return version is not None

    def _rows(self, query: sql.Executable) -> list[Any]:
        return self._database.read(lambda connection: list(connection.execute(query)))

    @contextmanager
    def driving(self, study: str) -> Iterator[None]:
        """Makes this process the study's only writer."""
        with ExitStack() as stack:
            try:
                # `is_driven` may hold the lock for an instant.
                stack.enter_context(self._database.lock(f"study {study}", seconds=1))
            except Held:
                raise AlreadyRunning(f"the study {study} is already running in {self.place}") from None
            yield

    def is_driven(self, study: str) -> bool:
        return self._database.is_held(f"study {study}")

    def studies(self) -> list[StudyEntry]:
        """The one started last comes last."""
        return self._studies(sql.true())

    def find(self, name: str) -> StudyEntry | None:
        return next(iter(self._studies(schema.studies.c.name == unicodedata.normalize("NFC", name))), None)

    def study(self, name: str) -> StudyEntry:
        if (found := self.find(name)) is None:
            known = [study.name for study in self.studies()]
            way_out = suggest(name, known) if known else "it holds none, so run one or pass --store"
            raise BadInput(f"there is no study {name} in {self.place}; {way_out}")
        return found

    def _studies(self, wanted: sql.ColumnElement[bool]) -> list[StudyEntry]:
        if not self._exists:
            return []
        rows = self._rows(sql.select(schema.studies).where(wanted).order_by(schema.studies.c.started))
        return [StudyEntry(**migration.whole_study(row._asdict())) for row in rows]

    def save_study(self, study: StudyEntry) -> StudyEntry:
        """Returns it with its `origin` and `directory`, which tell it from its namesakes and never change."""
        table, stored, origin = schema.studies, self.find(study.name), uuid.uuid4().hex
        identifiers = {key: stored.description[key] if stored else origin for key in ("origin", "directory")}
        values = asdict(study := replace(study, description=study.description | identifiers))

        def save(connection: sql.Connection) -> None:
            if not connection.execute(table.update().where(table.c.name == study.name), values).rowcount:
                connection.execute(table.insert(), values)

        self._database.write(save)
        return study

    def archive_studies(self, new_names: Mapping[str, str]) -> None:
        """Rename these studies in one transaction. They keep their runs, weights and MLflow experiments."""
        studies, trials, links = schema.studies, schema.trials, schema.trial_runs
        entries = [self.study(name) for name in new_names]

        def rename(connection: sql.Connection) -> None:
            for entry in entries:
                name, description = new_names[entry.name], entry.description | {"former_name": entry.name}
                connection.execute(
                    studies.insert(), asdict(replace(entry, name=name, description=description))
                )
                # The foreign keys do not cascade, so the trials are copied before their links move.
                copies = sql.select(sql.literal(name), *trials.c[1:]).where(trials.c.study == entry.name)
                connection.execute(trials.insert().from_select(list(trials.c), copies))
                connection.execute(links.update().filter_by(study=entry.name).values(study=name))
                connection.execute(trials.delete().filter_by(study=entry.name))
                connection.execute(studies.delete().filter_by(name=entry.name))

        self._database.write(rename)

    @cached_property
    def _missing_columns(self) -> set[sql.Column[Any]]:
        return set(self._database.read(migration.list_missing_columns))

    def _read_or_null(self, columns: Iterable[Any]) -> list[Any]:
        """A store of an earlier format is read without being migrated."""
        return [
            sql.null().label(column.key) if column in self._missing_columns else column for column in columns
        ]

    def trials(self, study: str, numbers: Collection[int] | None = None) -> list[Trial]:
        """Trials asked for by number come with their runs' curves and environments."""
        trials, links, runs = schema.trials, schema.trial_runs, schema.runs
        names = _SUMMARY if numbers is None else (*_SUMMARY, *_DETAILS)
        select_trials = (
            sql.select(*self._read_or_null(trials.c[1:]))
            .where(trials.c.study == study)
            .order_by(trials.c.number)
        )
        select_runs = (
            sql.select(links.c.trial, *self._read_or_null(runs.c[names]))
            .join(runs)
            .where(links.c.study == study)
        )
        if numbers is not None:
            numbers = list(map(int, numbers))  # SQLite would take NumPy's for bytes, and find nothing
            select_trials = select_trials.where(trials.c.number.in_(numbers))
            select_runs = select_runs.where(links.c.trial.in_(numbers))
        # Runs first, so that each has its trial even while a driver writes.
        results = self._rows(select_runs.order_by(links.c.trial, links.c.seed))
        found = {row.number: Trial(*row) for row in self._rows(select_trials)}
        for trial in found.values():
            trial.settings = migration.whole_settings(trial.settings)
        for number, *values in results:
            result = _result(dict(zip(names, values, strict=True)))
            found[number].runs[result.seed] = result
        return list(found.values())

    def in_detail(self, study: str, numbers: Collection[int]) -> Iterator[Trial]:
        """A few at a time, since curves are large."""
        ordered = sorted(numbers)
        for first in range(0, len(ordered), _TRIALS_PER_READ):
            yield from self.trials(study, ordered[first : first + _TRIALS_PER_READ])

    def environments(self, study: str) -> list[dict[str, str]]:
        """Each distinct one that its runs were trained in."""
        links, text = schema.trial_runs, sql.cast(schema.runs.c.environment, sql.Text)
        query = sql.select(text).join_from(links, schema.runs).where(links.c.study == study).distinct()
        return self._database.read(lambda connection: list(map(json.loads, connection.scalars(query))))

    def table(self, study: StudyEntry, trials: list[Trial] | None = None) -> pd.DataFrame:
        """Pass `trials` if they have been read already."""
        driven = self.is_driven(study.name)
        trials = self.trials(study.name) if trials is None else trials
        table = to_frame((trial.row(study, driven) for trial in trials), study)
        if study.arms:
            table["arm"] = pd.array([study.arm_names.get(trial.config) for trial in trials], "string")
        if (confirmation := self.find(confirmation_of(study.name))) and confirmation.confirms(study):
            again = self.trials(confirmation.name)
            found = self.table(confirmation, again)[["state", "seeds", *score_columns(study.metric)]]
            found.index = pd.Index([trial.config for trial in again])
            found = found.astype({"seeds": "Int64"}).reindex([trial.config for trial in trials])
            for name, column in found.items():
                table[f"confirmed_{name}"] = column.array
        return table

    def add_trial(self, study: StudyEntry, trial: Trial) -> None:
        values = {name: value for name, value in vars(trial).items() if name != "runs"} | {
            "study": study.name
        }
        self._database.write(lambda connection: connection.execute(schema.trials.insert(), values))

    def amend(self, study: StudyEntry, trial: Trial, **values: Any) -> None:
        update = schema.trials.update().filter_by(study=study.name, number=trial.number).values(**values)
        self._database.write(lambda connection: connection.execute(update))
        vars(trial).update(values)

    def add_run(self, study: StudyEntry, trial: Trial, result: RunResult) -> None:
        """If another study has stored the same run meanwhile, that one stands."""
        key = get_run_key(trial.config, result.provenance)
        values = {"config": key, "data_digest": study.data_digest, **vars(result)}
        del values["weights"]

        def add(connection: sql.Connection) -> dict[int, RunResult]:
            connection.execute(self._database.insert_if_new(schema.runs), values)
            return self._link(connection, study, trial, [result.seed], result.device, {key})

        trial.runs |= self._database.write(add)

    def reuse_runs(
        self,
        study: StudyEntry,
        trial: Trial,
        device: str,
        provenance: Provenance,
        list_changes: Callable[[RunResult], list[str]],
    ) -> None:
        """Gives the trial those of its missing runs that the store holds, and that have `provenance`.

        Runs of store formats 1 to 3 have none. They are reused if `list_changes` finds no change.
        """
        seeds, keys = trial.missing(study.seed_range), {get_run_key(trial.config, provenance), trial.config}
        trial.runs |= self._database.write(
            lambda connection: self._link(connection, study, trial, seeds, device, keys, list_changes)
        )

    def _link(
        self,
        connection: sql.Connection,
        study: StudyEntry,
        trial: Trial,
        seeds: Collection[int],
        device: str,
        keys: set[str],
        list_changes: Callable[[RunResult], list[str]] = lambda run: [],
    ) -> dict[int, RunResult]:
        runs, names, linked = schema.runs, (*_SUMMARY, *_DETAILS), dict[int, RunResult]()
        query = sql.select(runs.c.id, *runs.c[names]).filter_by(data_digest=study.data_digest, device=device)
        query = query.where(runs.c.config.in_(keys), runs.c.seed.in_(seeds)).order_by(runs.c.seed, runs.c.id)
        for run, *values in connection.execute(query).all():
            result = _result(dict(zip(names, values, strict=True)))
            if result.seed in linked or list_changes(result):
                continue
            link = {"study": study.name, "trial": trial.number, "seed": result.seed, "run": run}
            connection.execute(self._database.insert_if_new(schema.trial_runs), link)
            linked[result.seed] = result
        return linked


def _result(values: dict[str, Any]) -> RunResult:
    values["curve"] = tuple(Epoch(*epoch) for epoch in values.get("curve", ()))
    return RunResult(**values)
