"""The store of a run folder: an SQLite file with its description, methods, results and failures."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from nusa.support.errors import InputError
from nusa.support.hashing import crc32_of_fields
from nusa_experiments.config.description import Description
from nusa_experiments.evaluation.jobs import Failure, Job, Outcome, Result
from nusa_experiments.store import migrations
from nusa_experiments.store.tables import (
    TABLES,
    Row,
    decode_job,
    decode_result,
    encode_job,
    encode_result,
    table_definition,
)

STORE_FILE = "store.sqlite"
APPLICATION_ID = int.from_bytes(b"NuSA")  # marks an SQLite file as a store
BUSY_TIMEOUT_SECONDS = 60
MIN_PAGE_BYTES = 512  # the size of a whole SQLite file is a multiple of this
# The errors that come from the disk or from another process, and not from a damaged file.
ACCESS_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY")


class Store:
    """An open store, as `open_store` yields it. Each method that writes is one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def description(self) -> Description | None:
        """Return the description of the folder's experiment, or None before the first run."""
        entries = self._run_entries()
        return Description.model_validate(entries) if entries else None

    def has_old_defaults(self) -> bool:
        """Return whether the folder was begun with the defaults of an earlier release."""
        return migrations.has_old_defaults(self._run_entries())

    def method_settings(self) -> dict[str, dict[str, Any]]:
        """Return the hyperparameters of each method, by its name."""
        return {
            row["name"]: migrations.with_added_parameters(json.loads(row["setting"]))
            for row in self._read("methods")
        }

    def finished_jobs(self, *, with_scores: bool = False) -> set[Job]:
        """Return the jobs that have a result; if `with_scores`, one that has its raw scores."""
        query = "SELECT known, method, seed FROM results"
        if with_scores:
            query += " WHERE typeof(scores) = 'blob'"
        return {
            decode_job({"known": known, "method": method, "seed": seed})
            for known, method, seed in self.connection.execute(query)
        }

    def results(self) -> list[Result]:
        """Return all results, in the order in which they were stored."""
        # Read first: if a run adds a result meanwhile, none of these lacks its other rows.
        rows = self._read("results")
        ood_metrics = {decode_job(row): json.loads(row["sets"]) for row in self._read("outside")}
        true_positive_rates = {decode_job(row): row["share"] for row in self._read("caught")}
        results = []
        for row in rows:
            job = decode_job(row)
            result = decode_result(job, row, ood_metrics.get(job, {}), true_positive_rates.get(job))
            results.append(result)
        return results

    def failures(self) -> list[Failure]:
        """Return the jobs whose last attempt failed, each with its message."""
        return [
            Failure(job=decode_job(row), message=row["message"]) for row in self._read("failures")
        ]

    def begin(
        self,
        description: Description,
        method_settings: Mapping[str, dict[str, Any]],
        discard: Iterable[Job],
    ) -> None:
        """Record the run that is about to start, and delete the results of the jobs `discard`."""
        entries = description.model_dump(mode="json", by_alias=True)
        entries |= migrations.origin_entry(self._run_entries())
        discarded = list(discard)
        with self.connection:
            for key, value in entries.items():
                self._write("run", {"key": key, "value": json.dumps(value)})
            for name, setting in method_settings.items():
                self._write("methods", {"name": name, "setting": json.dumps(setting)})
            for table in ("results", "outside", "caught"):
                self._delete(table, discarded)

    def add(self, outcomes: Iterable[Outcome]) -> None:
        """Store results and failures. Each replaces an earlier failure of its job."""
        with self.connection:
            for outcome in outcomes:
                self._delete("failures", [outcome.job])
                if isinstance(outcome, Failure):
                    self._write("failures", encode_job(outcome.job) | {"message": outcome.message})
                else:
                    self._write_result(outcome)

    def _write_result(self, result: Result) -> None:
        self._write("results", encode_result(result))
        job_columns = encode_job(result.job)
        evaluation = result.evaluation
        if evaluation.ood_metrics:
            self._write("outside", job_columns | {"sets": json.dumps(evaluation.ood_metrics)})
        if evaluation.calibrated_tpr is not None:
            self._write("caught", job_columns | {"share": evaluation.calibrated_tpr})

    def _run_entries(self) -> dict[str, Any]:
        return {row["key"]: json.loads(row["value"]) for row in self._read("run")}

    def _read(self, table: str) -> list[Row]:
        """Return the rows of a table, each verified against its checksum."""
        # Fetched at once, because an open cursor would block a run that is writing.
        records = self.connection.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()
        rows = []
        for *values, checksum in records:
            if _checksum(values) != checksum:
                raise sqlite3.DatabaseError(f"a row of {table} does not match its checksum")
            rows.append(dict(zip(TABLES[table], values, strict=True)))
        return rows

    def _write(self, table: str, row: Row) -> None:
        """Insert a row with its checksum, in place of any row with the same key."""
        values = [row[column] for column in TABLES[table]]
        values.append(_checksum(values))
        placeholders = ", ".join("?" for _ in values)
        self.connection.execute(f"INSERT OR REPLACE INTO {table} VALUES ({placeholders})", values)

    def _delete(self, table: str, jobs: Iterable[Job]) -> None:
        self.connection.executemany(
            f"DELETE FROM {table} WHERE known = :known AND method = :method AND seed = :seed",
            map(encode_job, jobs),
        )


@contextmanager
def open_store(folder: Path, *, writable: bool = False) -> Iterator[Store]:
    """Yield the store in `folder`, in the current format. If `writable`, create it if need be.

    An SQLite error, here or within the block, becomes an `InputError` that names the file.
    """
    path = folder / STORE_FILE
    if not writable and not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no {STORE_FILE}.")
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as connection:
            if writable and _has_no_tables(connection):
                _create_tables(connection)
            else:
                _check_file(connection, path)
                migrations.migrate(connection, writable=writable)
            yield Store(connection)
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(ACCESS_ERRORS):
            raise InputError(
                f"{path}: {error}. The results so far are safe. "
                "Free some space or fix the folder's permissions, then run the same command."
            ) from error
        raise InputError(
            f"{path} is damaged ({error}). Restore it, or use a new folder."
        ) from error


def _has_no_tables(connection: sqlite3.Connection) -> bool:
    return connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def _create_tables(connection: sqlite3.Connection) -> None:
    """Turn an empty database into an empty store, in one transaction."""
    with connection:
        connection.execute("BEGIN")  # sqlite3 opens no transaction for CREATE or PRAGMA
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        migrations.mark_as_current(connection)
        for table in TABLES:
            connection.execute(f"CREATE TABLE {table_definition(table)}")


def _check_file(connection: sqlite3.Connection, path: Path) -> None:
    """Raise an error unless the file is an undamaged store that this release can read."""
    if connection.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
        raise InputError(f"{path} is empty, or is not a store that nusa wrote.")
    migrations.check_not_newer(connection, path)
    if path.stat().st_size % MIN_PAGE_BYTES:
        raise sqlite3.DatabaseError("it is truncated")
    if connection.execute("PRAGMA integrity_check").fetchone() != ("ok",):
        raise sqlite3.DatabaseError("it fails SQLite's integrity check")


def _checksum(values: Iterable[Any]) -> int:
    """Return the CRC-32 of a row. SQLite checks its structure, but not the values in it."""
    return crc32_of_fields(values, separator=b"\0")
