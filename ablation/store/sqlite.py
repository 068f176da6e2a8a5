"""The record as a file in the store."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sql
from filelock import FileLock, Timeout

from ablation.spec.config import digest
from ablation.store.database import Database, Held

FILE = "ablation.db"
_BUSY_SECONDS = 2  # SQLite's own waiting cannot be interrupted


def file_lock(store: Path, purpose: str) -> FileLock:
    return FileLock(store / "locks" / f"{digest(purpose)}.lock")


class Sqlite(Database):
    def __init__(self, store: Path) -> None:
        self._store, url = store, sql.URL.create("sqlite", database=str(store / FILE))
        super().__init__(sql.create_engine(url, connect_args={"timeout": _BUSY_SECONDS}), str(store / FILE))

    def exists(self) -> bool:
        return (self._store / FILE).exists()

    def prepare(self) -> None:
        """SQLite makes its file by itself."""

    @contextmanager
    def lock(self, purpose: str, seconds: float) -> Iterator[None]:
        try:
            held = file_lock(self._store, purpose).acquire(timeout=seconds)
        except Timeout:
            raise Held from None
        with held:
            yield

    def is_held(self, purpose: str) -> bool:
        try:
            with self.lock(purpose, seconds=0):
                return False
        except Held:
            return True
        except OSError:  # a read-only copy
            return False

    def insert_if_new(self, table: sql.Table) -> sql.Insert:
        return table.insert().prefix_with("OR IGNORE")

    def _may_pass(self, error: sql.exc.DBAPIError) -> bool:
        return getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
