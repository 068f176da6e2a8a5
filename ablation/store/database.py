"""What the record needs of a database: transactions that outlast a hiccup, and locks."""

import json
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

import sqlalchemy as sql

from ablation.errors import AblationError, Note

WAIT_SECONDS = 300


class Held(Exception):
    """Another process has the lock."""


class Database(ABC):
    def __init__(self, engine: sql.Engine, name: str) -> None:
        self._engine, self.name = engine, name
        weakref.finalize(self, engine.dispose)

    @abstractmethod
    def exists(self) -> bool:
        """Whether it can be opened without creating it."""

    @abstractmethod
    def prepare(self) -> None:
        """Makes room for the tables."""

    @abstractmethod
    def lock(self, purpose: str, seconds: float) -> AbstractContextManager[object]:
        """Raises Held after `seconds`. A process loses its locks when it dies, however it dies."""

    @abstractmethod
    def is_held(self, purpose: str) -> bool:
        """By any process, this one too. Any thread may ask."""

    @abstractmethod
    def insert_if_new(self, table: sql.Table) -> sql.Insert: ...

    @abstractmethod
    def _may_pass(self, error: sql.exc.DBAPIError) -> bool: ...

    def read[T](self, work: Callable[[sql.Connection], T]) -> T:
        """Does `work` in one transaction, and over again while the database is locked or away."""
        deadline = None
        while True:
            try:
                with self._engine.begin() as connection:
                    return work(connection)
            except json.JSONDecodeError as error:
                raise AblationError(
                    f"the record {self.name} is damaged: a stored value is not valid JSON ({error}); "
                    "restore a backup"
                ) from None
            except sql.exc.DBAPIError as error:
                cause = str(error.orig).partition("\n")[0]
                if not self._may_pass(error) or (deadline and time.monotonic() > deadline):
                    raise AblationError(f"cannot use the record {self.name}: {cause}") from None
                if not deadline:
                    deadline = time.monotonic() + WAIT_SECONDS
                    Note.give(f"waiting up to {WAIT_SECONDS} s for the record {self.name}: {cause}")
                time.sleep(0.2)

    def write[T](self, work: Callable[[sql.Connection], T]) -> T:
        return self.read(work)
