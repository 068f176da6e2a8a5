"""The record on a PostgreSQL server."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql

from ablation.errors import AblationError, BadInput
from ablation.spec.config import digest
from ablation.store.database import Database, Held
from ablation.store.servers import DATABASE_VARIABLE

# MLflow may have its own `runs` in this database. Not `ablation`, which a user of that name would see first.
_SCHEMA = "ablation_record"
_SESSION = {
    "search_path": _SCHEMA,
    "lock_timeout": "2s",
    "idle_session_timeout": "0",
    # So that the server frees the locks of a machine that has vanished, within 30 s.
    "tcp_keepalives_idle": "15",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
}
_RETAKE_SECONDS = 40  # since the server may still believe in our own lost connection
_CONNECTION = {"connect_timeout": 10, "keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 3}
# The server lists a lock's key in two halves.
_IS_HELD = sql.text(
    "SELECT count(*) FROM pg_locks JOIN pg_database ON database = pg_database.oid "
    "WHERE locktype = 'advisory' AND datname = current_database() "
    "AND (classid::bigint << 32 | objid::bigint) = :key"
)


class Postgres(Database):
    def __init__(self, address: str) -> None:
        try:
            url = sql.make_url(address).set(drivername="postgresql+psycopg")
            engine = sql.create_engine(url, pool_pre_ping=True, connect_args=_CONNECTION)
        except ValueError, sql.exc.ArgumentError:
            raise BadInput(f"{DATABASE_VARIABLE} must be postgresql://USER:PASSWORD@HOST:PORT/NAME") from None
        except ImportError:
            raise AblationError("PostgreSQL needs psycopg: install ablation with its cluster extra") from None
        sql.event.listen(engine, "connect", _set_up_session)
        public = sql.URL.create("postgresql", host=url.host, port=url.port, database=url.database)
        super().__init__(engine, public.render_as_string())
        self._locks: dict[str, sql.Connection] = {}
        self._has_answered = False
        self._has_answered = self.read(lambda connection: True)

    def exists(self) -> bool:
        return True

    def prepare(self) -> None:
        def create(connection: sql.Connection) -> None:
            # Asked first, since IF NOT EXISTS still needs the right to create one.
            if not sql.inspect(connection).has_schema(_SCHEMA):
                connection.execute(sql.schema.CreateSchema(_SCHEMA))

        self.write(create)

    @contextmanager
    def lock(self, purpose: str, seconds: float) -> Iterator[None]:
        if purpose in self._locks:
            raise Held
        self._locks[purpose] = self.read(lambda _: self._take(purpose, seconds))
        try:
            yield
        finally:
            with suppress(sql.exc.SQLAlchemyError), self._locks.pop(purpose) as holder:
                holder.execute(sql.select(sql.func.pg_advisory_unlock_all()))

    def is_held(self, purpose: str) -> bool:
        asked = _IS_HELD.bindparams(key=_key(purpose))
        return purpose in self._locks or self.read(lambda connection: bool(connection.scalar(asked)))

    def insert_if_new(self, table: sql.Table) -> sql.Insert:
        return postgresql.insert(table).on_conflict_do_nothing()

    def write[T](self, work: Callable[[sql.Connection], T]) -> T:
        def as_only_writer(connection: sql.Connection) -> T:
            self._keep_locks()
            return work(connection)

        return self.read(as_only_writer)

    def _keep_locks(self) -> None:
        """A lock goes with its connection, as when the server restarts."""
        for purpose, holder in list(self._locks.items()):
            with suppress(sql.exc.DBAPIError):
                if not holder.invalidated and holder.scalar(sql.select(1)):
                    continue
            try:
                self._locks[purpose] = self._take(purpose, _RETAKE_SECONDS)
            except Held:
                raise AblationError(f"another driver took over the {purpose} in {self.name}") from None

    def _take(self, purpose: str, seconds: float) -> sql.Connection:
        holder = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        key, deadline = sql.literal(_key(purpose), sql.BigInteger), time.monotonic() + seconds
        while not holder.scalar(sql.select(sql.func.pg_try_advisory_lock(key))):
            if time.monotonic() >= deadline:
                holder.close()
                raise Held
            time.sleep(0.05)
        return holder

    def _may_pass(self, error: sql.exc.DBAPIError) -> bool:
        """Not at first: a wrong address or password is said at once."""
        return self._has_answered and isinstance(error, sql.exc.OperationalError)


def _key(purpose: str) -> int:
    return int(digest(purpose)[:15], 16)


def _set_up_session(connection: Any, _: object) -> None:
    for setting in _SESSION.items():
        connection.execute("SELECT set_config(%s, %s, false)", setting)
    connection.commit()
