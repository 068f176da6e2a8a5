"""What a store of an earlier format lacks. Reading fills it in, so that a read-only copy opens too."""

from typing import Any

import sqlalchemy as sql

from ablation.spec import keys
from ablation.spec.config import Settings, digest
from ablation.spec.keys import KIND, OPTIMIZER, SITES
from ablation.spec.settings import DEFAULTS, SETTING_KEYS
from ablation.store import schema

# Format 1 knew one family and one optimiser, and had none of the options that are off by default.
_LENET = dict.fromkeys(SETTING_KEYS) | {
    key: DEFAULTS[key] for key in (*keys.model_keys("lenet"), OPTIMIZER, *keys.train_keys("lenet", "adamw"))
}


def stored_format(connection: sql.Connection) -> int | None:
    """None until the record has been set up."""
    is_there = sql.inspect(connection).has_table(schema.store_format.name)
    return connection.scalar(sql.select(schema.store_format)) if is_there else None


def list_missing_columns(connection: sql.Connection) -> list[sql.Column[Any]]:
    """Return the columns that later formats added. All of them may be null."""
    inspector = sql.inspect(connection)
    return [
        column
        for table in (schema.trials, schema.runs)
        for present in [{column["name"] for column in inspector.get_columns(table.name)}]
        for column in table.c
        if column.name not in present
    ]


def upgrade(connection: sql.Connection) -> None:
    """Before anything is written. Each step may be repeated, since SQLite commits new columns at once."""
    for column in list_missing_columns(connection):
        definition = sql.schema.CreateColumn(column).compile(connection)
        connection.execute(sql.text(f"ALTER TABLE {column.table.name} ADD COLUMN {definition}"))
    older = schema.store_format.c.version < schema.FORMAT
    connection.execute(schema.store_format.update().where(older).values(version=schema.FORMAT))


def whole_settings(stored: Settings) -> Settings:
    if OPTIMIZER in stored:
        return stored
    options = keys.activation_keys(stored[KIND], (stored[SITES] or "").split("+"))
    return _LENET | {key: DEFAULTS[key] for key in options} | stored


def whole_study(stored: dict[str, Any]) -> dict[str, Any]:
    arms = [arm | {"settings": whole_settings(arm["settings"])} for arm in stored["arms"]]
    added: dict[str, Any] = {
        "task": "classify",
        "weights": "front",
        "published": {},
        "data_folder": None,
        "cost": "parameters",
        "hours_spent": 0,
        "faults": {},
        "code": {},
        "origin": digest(stored["started"]),
        "directory": digest(stored["name"]),
        "overlap": {},
        "release": None,
    }
    return stored | {"arms": arms, "description": added | stored["description"]}
