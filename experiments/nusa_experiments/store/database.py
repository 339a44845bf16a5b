"""A run's SQLite store: its description, methods, results and failures."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa_experiments.evaluation.jobs import Failure, Job, Outcome, Result
from nusa_experiments.evaluation.metrics import METRICS, Evaluation

FILE_NAME = "store.sqlite"
FORMAT = 2
APPLICATION = int.from_bytes(b"NuSA")
CURVE_STEPS = 65535  # curves are stored as 16-bit fractions
KEY = "known TEXT, method TEXT, seed INTEGER"
SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = 1;
CREATE TABLE run (key TEXT PRIMARY KEY, value TEXT, crc INTEGER);
CREATE TABLE methods (name TEXT PRIMARY KEY, setting TEXT, crc INTEGER);
CREATE TABLE results (
    {KEY}, {", ".join(f"{name} REAL" for name in METRICS)}, engine TEXT, seconds REAL,
    roc BLOB, pr BLOB, class_auroc BLOB, without_class BLOB, confusion BLOB, scores BLOB,
    crc INTEGER, PRIMARY KEY (known, method, seed)
);
CREATE TABLE failures ({KEY}, message TEXT, crc INTEGER, PRIMARY KEY (known, method, seed));
COMMIT;
"""
# A new store takes the same step as one of format 1 that is about to be extended.
TO_FORMAT_2 = f"""
BEGIN;
PRAGMA user_version = 2;
CREATE TABLE outside ({KEY}, sets TEXT, crc INTEGER, PRIMARY KEY (known, method, seed));
CREATE TABLE caught ({KEY}, share REAL, crc INTEGER, PRIMARY KEY (known, method, seed));
COMMIT;
"""
UNWRITABLE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY")
IS_JOB = "known = ? AND method = ? AND seed = ?"


class Store:
    """An open store. Each change is one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.db = connection

    def description(self) -> dict[str, Any]:
        """The settings, classes, labels, versions and hardware; empty before the first run."""
        return {key: json.loads(value) for key, value in self._rows("run")}

    def methods(self) -> dict[str, dict[str, Any]]:
        """The setting of each method name, in the order of their first use."""
        return {name: json.loads(setting) for name, setting in self._rows("methods")}

    def finished(self, with_scores: bool = False) -> set[Job]:
        """The jobs that have a result, or a result with its raw scores."""
        query = "SELECT known, method, seed FROM results WHERE NOT ? OR typeof(scores) = 'blob'"
        return {_job(*row) for row in self.db.execute(query, [with_scores])}

    def results(self) -> Iterator[Result]:
        rows = self._rows("results")
        outside, caught = (
            {row[:3]: row[3] for row in self._rows(table)} if self._format() > 1 else {}
            for table in ("outside", "caught")
        )
        return (
            _decoded(row, json.loads(outside.get(row[:3], "{}")), caught.get(row[:3]))
            for row in rows
        )

    def failures(self) -> list[Failure]:
        return [Failure(_job(*row[:3]), row[3]) for row in self._rows("failures")]

    def begin(
        self,
        description: dict[str, Any],
        methods: dict[str, dict[str, Any]],
        discard: Iterable[Job],
    ) -> None:
        """Record what a run is about to do, and drop the results that it redoes."""
        if self._format() == 1:
            self.db.executescript(TO_FORMAT_2)
        with self.db:
            for table, values in {"run": description, "methods": methods}.items():
                for key, value in values.items():
                    self._put(table, (key, json.dumps(value)))
            keys = list(map(_key, discard))
            for table in ("results", "outside", "caught"):
                self.db.executemany(f"DELETE FROM {table} WHERE {IS_JOB}", keys)

    def add(self, outcomes: Iterable[Outcome]) -> None:
        with self.db:
            for outcome in outcomes:
                key = _key(outcome.job)
                self.db.execute(f"DELETE FROM failures WHERE {IS_JOB}", key)
                if isinstance(outcome, Failure):
                    self._put("failures", (*key, outcome.message))
                else:
                    self._put("results", (*key, *_encoded(outcome)))
                    if sets := outcome.evaluation.outside:
                        self._put("outside", (*key, json.dumps(sets)))
                    if (caught := outcome.evaluation.caught) is not None:
                        self._put("caught", (*key, caught))

    def _format(self) -> int:
        return self.db.execute("PRAGMA user_version").fetchone()[0]

    def _put(self, table: str, row: tuple[Any, ...]) -> None:
        marks = "?, " * len(row)
        self.db.execute(f"INSERT OR REPLACE INTO {table} VALUES ({marks}?)", (*row, _crc(row)))

    def _rows(self, table: str) -> list[tuple[Any, ...]]:
        # Fetched at once: an open cursor would hold up a run that is writing.
        rows = self.db.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()
        if any(_crc(row[:-1]) != row[-1] for row in rows):
            raise sqlite3.DatabaseError(f"a row of {table} does not match its checksum")
        return [row[:-1] for row in rows]


@contextmanager
def open_store(folder: Path, *, create: bool = False) -> Iterator[Store]:
    """Open the store in `folder`. SQLite's errors come out as messages that name it."""
    path = folder / FILE_NAME
    if not create and not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no {FILE_NAME}.")
    try:
        with closing(sqlite3.connect(path, timeout=60)) as db:
            application, version, tables = db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) "
                "FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if create and not tables:
                db.executescript(SCHEMA)
            elif application != APPLICATION:
                raise InputError(f"{path} is empty, or is not a store that nusa wrote.")
            elif version > FORMAT:
                raise InputError(
                    f"{path} has store format {version}, and this nusa reads up to {FORMAT}. "
                    "Upgrade nusa."
                )
            elif path.stat().st_size % 512 or db.execute("PRAGMA integrity_check").fetchone() != (
                "ok",
            ):
                raise sqlite3.DatabaseError("its pages do not add up")
            yield Store(db)
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(UNWRITABLE):
            raise InputError(
                f"{path}: {error}. The results so far are safe. "
                "Free some space or mend the folder's permissions, then run the same command."
            ) from error
        raise InputError(
            f"{path} is damaged ({error}). Restore it, or use a new folder."
        ) from error


def _crc(row: tuple[Any, ...]) -> int:
    """SQLite checks its own structure, but would hand back a flipped bit in a number."""
    return zlib.crc32(b"\0".join(v if isinstance(v, bytes) else str(v).encode() for v in row))


def _key(job: Job) -> tuple[Any, ...]:
    return " ".join(map(str, job.split)), job.method, job.seed


def _job(known: str, method: str, seed: int) -> Job:
    return Job(tuple(map(int, known.split())), method, seed)


def _encoded(result: Result) -> tuple[Any, ...]:
    e = result.evaluation
    confusion = e.confusion.astype("<u4").tobytes()
    return (
        *(e.metrics.get(name) for name in METRICS),
        result.engine,
        float(result.seconds),
        *(np.rint(curve * CURVE_STEPS).astype("<u2").tobytes() for curve in (e.roc, e.pr)),
        e.class_auroc.astype("<f4").tobytes(),
        e.without_class.astype("<f4").tobytes(),
        min(confusion, zlib.compress(confusion), key=len),  # with many classes it is mostly zeros
        None if result.scores is None else result.scores.astype("<f8").tobytes(),
    )


def _decoded(
    row: tuple[Any, ...], outside: dict[str, dict[str, float]], caught: float | None
) -> Result:
    job, values = _job(*row[:3]), row[3 : 3 + len(METRICS)]
    engine, seconds, roc, pr, class_auroc, without_class, confusion, scores = row[
        3 + len(METRICS) :
    ]
    metrics = {name: v for name, v in zip(METRICS, values, strict=True) if v is not None}
    if 0 < len(confusion) < len(class_auroc) * len(job.split):  # each has 4 bytes for a number
        confusion = zlib.decompress(confusion)

    def table(blob: bytes, dtype: str, width: int) -> Array:
        return np.frombuffer(blob, dtype).reshape(-1, width)

    evaluation = Evaluation(
        metrics,
        np.frombuffer(roc, "<u2") / CURVE_STEPS,
        np.frombuffer(pr, "<u2") / CURVE_STEPS,
        np.frombuffer(class_auroc, "<f4").astype(np.float64),
        table(without_class, "<f4", len(metrics)).astype(np.float64),
        table(confusion, "<u4", len(job.split)).astype(np.int64),
        outside,
        caught,
    )
    return Result(job, evaluation, engine, seconds, scores and np.frombuffer(scores, "<f8"))
