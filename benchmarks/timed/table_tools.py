"""Time what is done with a table's model besides `fit` and `predict`, in both interfaces."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import joblib

from nusa import Model, find_suspects
from nusa.support.logger import SILENT
from peers import table as theirs
from timed import inputs
from timed.timing import SCRATCH, Row, command_seconds, cpu_seconds, script_seconds

N_TRAINING_ROWS = (200, 10_000)
N_BATCH_ROWS = (1000, 50_000)
N_EXPLAINED_ROWS = (100, 10_000)
N_SUSPECT_ROWS = (200, 3000)
OUT = SCRATCH / "out"
OUT_CSV = SCRATCH / "out.csv"
OUT_ONNX = SCRATCH / "out.onnx"
OUT_MODEL = SCRATCH / "out.safetensors"


class Models(NamedTuple):
    """Our model and the peer, with their files."""

    ours: Model
    peer: theirs.TablePeer
    file: Path
    peer_file: Path


@cache
def fitted(n_rows: int) -> Models:
    """Return the two sides' models of a table."""
    x, y = theirs.TablePeer.read(inputs.table("train", n_rows))
    models = Models(
        ours=Model.fit(x, y, feedback=SILENT),
        peer=theirs.TablePeer(x, y),
        file=Path(f"table-{n_rows}.safetensors"),
        peer_file=Path(f"table-{n_rows}.joblib"),
    )
    models.ours.save(models.file)
    joblib.dump(models.peer, models.peer_file)
    return models


def row_maker(feature: str, peer: str, n_rows: int) -> Callable[[str, float, float], Row]:
    """Return a function that makes a row from an interface, our time and the peer's."""
    return lambda interface, *seconds: Row(feature, interface, f"{n_rows:,} rows", peer, *seconds)


def time_suspects() -> Iterator[Row]:
    """Time the search for mislabelled rows. Each side's command also fits a model."""
    for n_rows in N_SUSPECT_ROWS:
        row = row_maker("Suspects", "Five folds of boosting, as cleanlab needs", n_rows)
        train = inputs.table("train", n_rows)
        yield row(
            "command",
            command_seconds("fit", "--features", train, "--suspects", OUT_CSV, "--out", OUT_MODEL),
            script_seconds(theirs.suspects_file, train, OUT),
        )
        x, y = theirs.TablePeer.read(train)
        yield row(
            "Python",
            cpu_seconds(partial(find_suspects, x, y, feedback=SILENT)),
            cpu_seconds(partial(theirs.find_suspects, x, y)),
        )


def time_why() -> Iterator[Row]:
    """Time predictions with explanations, in a batch with an unknown class."""
    models = fitted(max(N_TRAINING_ROWS))
    for n_rows in N_EXPLAINED_ROWS:
        row = row_maker("Why", "Isolation forest, each column reset in turn", n_rows)
        new = inputs.table("mixed", n_rows, with_unknown=True)
        yield row(
            "command",
            command_seconds("predict", models.file, new, "--why", "--out", OUT_CSV),
            script_seconds(theirs.why_file, models.peer_file, new, OUT),
        )
        x, _ = theirs.TablePeer.read(new)
        yield row(
            "Python",
            cpu_seconds(partial(models.ours.predict, x, why=True, feedback=SILENT)),
            cpu_seconds(partial(models.peer.explain, x)),
        )


def time_evaluate() -> Iterator[Row]:
    """Time the evaluation on labelled rows, some of an unknown class."""
    models = fitted(max(N_TRAINING_ROWS))
    for n_rows in N_BATCH_ROWS:
        row = row_maker("Evaluate", "The table's peer, scikit-learn's metrics", n_rows)
        new = inputs.table("mixed", n_rows, with_unknown=True)
        yield row(
            "command",
            command_seconds("evaluate", models.file, "--features", new, "--out", OUT),
            script_seconds(theirs.evaluate_file, models.peer_file, new, OUT),
        )
        x, y = theirs.TablePeer.read(new)
        yield row(
            "Python",
            cpu_seconds(partial(models.ours.evaluate, x, y, feedback=SILENT)),
            cpu_seconds(partial(models.peer.evaluate, x, y)),
        )


def time_calibrate() -> Iterator[Row]:
    """Time a new threshold from known rows."""
    models = fitted(max(N_TRAINING_ROWS))
    peer = joblib.load(models.peer_file)  # a copy, since calibrating changes it
    for n_rows in N_BATCH_ROWS:
        row = row_maker("Calibrate", "A quantile of the isolation forest's scores", n_rows)
        known = inputs.table("known", n_rows)
        yield row(
            "command",
            command_seconds("calibrate", models.file, known, "--out", OUT_MODEL),
            script_seconds(theirs.calibrate_file, models.peer_file, known, OUT),
        )
        x, y = theirs.TablePeer.read(known)
        yield row(
            "Python",
            cpu_seconds(partial(models.ours.calibrate, x, y, feedback=SILENT)),
            cpu_seconds(partial(peer.calibrate, x)),
        )


def time_review() -> Iterator[Row]:
    """Time the review of a batch with an unknown class."""
    models = fitted(max(N_TRAINING_ROWS))
    for n_rows in N_BATCH_ROWS:
        row = row_maker("Review", "The table's peer, SciPy's tests, k-means", n_rows)
        new = inputs.table("mixed", n_rows, with_unknown=True)
        yield row(
            "command",
            command_seconds("review", models.file, new, "--out", OUT),
            script_seconds(theirs.review_file, models.peer_file, new, OUT),
        )
        x, _ = theirs.TablePeer.read(new)
        yield row(
            "Python",
            cpu_seconds(partial(models.ours.review, x, feedback=SILENT)),
            cpu_seconds(partial(models.peer.review, x)),
        )


def time_export() -> Iterator[Row]:
    """Time the export to ONNX, of a model of few training rows and one of many."""
    for n_rows in N_TRAINING_ROWS:
        row = row_maker("Export", "The table's peer, skl2onnx", n_rows)
        models = fitted(n_rows)
        yield row(
            "command",
            command_seconds("export", models.file, "--out", OUT_ONNX),
            script_seconds(theirs.export_file, models.peer_file, OUT),
        )
        yield row(
            "Python",
            cpu_seconds(partial(models.ours.export, OUT_ONNX, feedback=SILENT)),
            cpu_seconds(partial(models.peer.export, OUT)),
        )
