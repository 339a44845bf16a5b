"""The tables of a store, and how a result is written into their columns."""

import zlib
from typing import Any

import numpy as np

from nusa.support.arrays import Array
from nusa_experiments.evaluation.jobs import Job, Result
from nusa_experiments.evaluation.metrics import METRICS, JobMetrics

Row = dict[str, Any]  # by column

JOB_COLUMNS = {"known": "TEXT", "method": "TEXT", "seed": "INTEGER"}

# The SQL type of each column. Every table ends in one more column, `crc`, with the row's checksum.
TABLES = {
    "run": {"key": "TEXT PRIMARY KEY", "value": "TEXT"},  # the description; values are JSON
    "methods": {"name": "TEXT PRIMARY KEY", "setting": "TEXT"},  # hyperparameters, as JSON
    "results": {
        **JOB_COLUMNS,
        **dict.fromkeys(METRICS, "REAL"),
        "engine": "TEXT",
        "seconds": "REAL",
        "roc": "BLOB",
        "pr": "BLOB",
        "class_auroc": "BLOB",
        "without_class": "BLOB",
        "confusion": "BLOB",
        "scores": "BLOB",
    },
    "failures": {**JOB_COLUMNS, "message": "TEXT"},
    "outside": {**JOB_COLUMNS, "sets": "TEXT"},  # the metrics on each OOD set, as JSON
    "caught": {**JOB_COLUMNS, "share": "REAL"},  # the true positive rate of a saved model
}

# Arrays are stored as raw bytes, little-endian on every machine.
CURVE_DTYPE = np.dtype("<u2")
METRIC_DTYPE = np.dtype("<f4")
COUNT_DTYPE = np.dtype("<u4")
SCORE_DTYPE = np.dtype("<f8")
CURVE_STEPS = 65535  # a curve's values, from 0 to 1, are stored as multiples of 1 / CURVE_STEPS


def table_definition(table: str) -> str:
    """Return the SQL that follows CREATE TABLE for one of `TABLES`."""
    columns = TABLES[table]
    clauses = [f"{name} {sql_type}" for name, sql_type in columns.items()]
    clauses.append("crc INTEGER")
    if JOB_COLUMNS.keys() <= columns.keys():
        clauses.append(f"PRIMARY KEY ({', '.join(JOB_COLUMNS)})")
    return f"{table} ({', '.join(clauses)})"


def encode_job(job: Job) -> Row:
    """Return the columns that identify a job."""
    return {"known": " ".join(map(str, job.split)), "method": job.method, "seed": job.seed}


def decode_job(row: Row) -> Job:
    """Return the job that a row belongs to."""
    split = tuple(map(int, row["known"].split()))
    return Job(split=split, method=row["method"], seed=row["seed"])


def encode_result(result: Result) -> Row:
    """Return a result's row of the table `results`."""
    evaluation = result.evaluation
    return {
        **encode_job(result.job),
        **{name: evaluation.metrics.get(name) for name in METRICS},
        "engine": result.engine,
        "seconds": float(result.seconds),
        "roc": _encode_curve(evaluation.roc),
        "pr": _encode_curve(evaluation.pr),
        "class_auroc": evaluation.class_auroc.astype(METRIC_DTYPE).tobytes(),
        "without_class": evaluation.without_class.astype(METRIC_DTYPE).tobytes(),
        "confusion": _encode_confusion(evaluation.confusion),
        "scores": None if result.scores is None else result.scores.astype(SCORE_DTYPE).tobytes(),
    }


def decode_result(
    job: Job, row: Row, ood_metrics: dict[str, dict[str, float]], true_positive_rate: float | None
) -> Result:
    """Return a job's result from its row of `results` and its entries in the other tables."""
    metrics = {name: row[name] for name in METRICS if row[name] is not None}
    class_auroc = np.frombuffer(row["class_auroc"], METRIC_DTYPE).astype(np.float64)
    without_class = np.frombuffer(row["without_class"], METRIC_DTYPE).astype(np.float64)
    evaluation = JobMetrics(
        metrics=metrics,
        roc=_decode_curve(row["roc"]),
        pr=_decode_curve(row["pr"]),
        class_auroc=class_auroc,
        without_class=without_class.reshape(-1, len(metrics)),
        confusion=_decode_confusion(row["confusion"], len(class_auroc), len(job.split)),
        ood_metrics=ood_metrics,
        calibrated_tpr=true_positive_rate,
    )
    return Result(
        job=job,
        evaluation=evaluation,
        engine=row["engine"],
        seconds=row["seconds"],
        scores=None if row["scores"] is None else np.frombuffer(row["scores"], SCORE_DTYPE),
    )


def _encode_curve(curve: Array) -> bytes:
    return np.rint(curve * CURVE_STEPS).astype(CURVE_DTYPE).tobytes()


def _decode_curve(blob: bytes) -> Array:
    return np.frombuffer(blob, CURVE_DTYPE) / CURVE_STEPS


def _encode_confusion(counts: Array) -> bytes:
    """Return the counts, compressed if that is shorter: with many classes most are zero."""
    blob = counts.astype(COUNT_DTYPE).tobytes()
    return min(blob, zlib.compress(blob), key=len)


def _decode_confusion(blob: bytes, n_unknown: int, n_known: int) -> Array:
    """Return the counts. A method that does not classify has none."""
    uncompressed_size = n_unknown * n_known * COUNT_DTYPE.itemsize
    if 0 < len(blob) < uncompressed_size:
        blob = zlib.decompress(blob)
    return np.frombuffer(blob, COUNT_DTYPE).reshape(-1, n_known).astype(np.int64)
