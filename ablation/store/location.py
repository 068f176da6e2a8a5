"""Which database holds a store's record."""

import os
import re
from pathlib import Path

from ablation.directories import is_writable
from ablation.errors import BadInput
from ablation.store import sqlite
from ablation.store.database import Database
from ablation.store.files import write_whole
from ablation.store.servers import DATABASE_VARIABLE, database_server

# Names the server whose record the folder's weights belong to.
_MARK = "record.txt"


def store_folder(store: Path) -> Path:
    if re.match(r"[\w+]{2,}:/", store.as_posix()):
        raise BadInput(f"--store takes a folder; a database's address goes in {DATABASE_VARIABLE}")
    return store.expanduser().resolve()


def check_writable(folder: Path) -> None:
    """Raise BadInput unless a sweep can write to the store."""
    database = folder / sqlite.FILE
    if not is_writable(folder) or (database.exists() and not os.access(database, os.W_OK)):
        raise BadInput(
            f"cannot use {folder} as the store: it is not a writable directory; pass another --store"
        )


def open_database(folder: Path, create: bool) -> Database:
    """A folder serves one record, since a study of the same name in another would delete its weights."""
    mark, own = folder / _MARK, sqlite.Sqlite(folder)
    if not (address := database_server()):
        if mark.exists():
            raise BadInput(f"the record of {folder} is in {mark.read_text()}; set {DATABASE_VARIABLE}")
        return own
    if own.exists():
        raise BadInput(f"{folder} has a record of its own; unset {DATABASE_VARIABLE} or change --store")
    from ablation.store.postgres import Postgres

    server = Postgres(address)
    if mark.exists() and mark.read_text() != server.name:
        raise BadInput(
            f"the record of {folder} is in {mark.read_text()}, not {server.name}; "
            f"pass another --store, or delete {mark} if the database has only moved"
        )
    if create and not mark.exists():
        write_whole(mark, server.name.encode())
    return server
