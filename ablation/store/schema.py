"""The record's tables. Any change needs a new FORMAT, a migration and a fixture."""

import json
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

FORMAT = 4


class _JsonAsText(TypeDecorator[Any]):
    """PostgreSQL's own JSON refuses infinity, which a forecast may hold."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: Any, dialect: Any) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: Any, dialect: Any) -> Any:
        return None if value is None else json.loads(value)


_JSON = JSON(none_as_null=True).with_variant(_JsonAsText(), "postgresql")

metadata = MetaData()

store_format = Table("store_format", metadata, Column("version", Integer, primary_key=True))

studies = Table(
    "studies",
    metadata,
    Column("name", Text, primary_key=True),
    Column("data_digest", Text, nullable=False),
    Column("seeds", Integer, nullable=False),
    Column("budget", Integer, nullable=False),
    Column("searched", _JSON, nullable=False),
    Column("description", _JSON, nullable=False),
    Column("started", Double, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("arms", _JSON, nullable=False),
)

trials = Table(
    "trials",
    metadata,
    Column("study", Text, ForeignKey(studies.c.name), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("config", Text, nullable=False),
    Column("settings", _JSON, nullable=False),
    Column("parameters", BigInteger, nullable=False),
    Column("flops", BigInteger, nullable=False),
    Column("created", Double, nullable=False),
    Column("error", Text),
    Column("latency", Double),
    Column("stop", _JSON),
    UniqueConstraint("study", "config"),
)

# A run belongs to the store: every study that asks for it gets the same one.
runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("config", Text, nullable=False),  # the key that `get_run_key` makes of a config and a provenance
    Column("data_digest", Text, nullable=False),
    Column("seed", Integer, nullable=False),
    Column("device", Text, nullable=False),
    # In the metric of the task, which is part of the data's digest.
    Column("val_accuracy", Double, key="val_score"),
    Column("test_accuracy", Double, key="test_score"),
    Column("best_epoch", Integer),
    Column("seconds", Double, nullable=False),
    Column("ended", Double, nullable=False),
    Column("environment", _JSON, nullable=False),
    Column("curve", _JSON, nullable=False),
    Column("provenance", _JSON),
    UniqueConstraint("config", "data_digest", "seed", "device"),
)

trial_runs = Table(
    "trial_runs",
    metadata,
    Column("study", Text, primary_key=True),
    Column("trial", Integer, primary_key=True),
    Column("seed", Integer, primary_key=True),
    Column("run", Integer, ForeignKey(runs.c.id), nullable=False),
    ForeignKeyConstraint(["study", "trial"], [trials.c.study, trials.c.number]),
)
