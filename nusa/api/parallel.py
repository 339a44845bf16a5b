"""Score the batches of a large table in several processes, while this one reads and writes."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Literal

import numpy as np

from nusa.api.predicting import predict_batches
from nusa.data.batch import Batch
from nusa.monitoring.profile import ColumnProfile
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import Prediction
from nusa.support.errors import InputError, spell_option

MIN_BATCHES = 4  # fewer are scored sooner than workers start
MAX_DEFAULT_WORKERS = 4  # one process reads and writes no faster than this many score


def check_workers(workers: object) -> None:
    """Raise `InputError` unless this is a number of processes, "auto" or None."""
    if workers in (None, "auto"):
        return
    if not isinstance(workers, int | np.integer) or isinstance(workers, bool) or workers < 1:
        raise InputError(
            f"{spell_option('workers')} must be a whole number, and at least 1. "
            'In Python it may also be "auto".'
        )


def suits_workers(pipeline: OpenSetPipeline) -> bool:
    """Return whether a pipeline scores a table without a network or an ONNX graph.

    Those have threads of their own, which a forked process would lack.
    """
    return pipeline.schema_.kind == "table" and pipeline.estimator_ is None


def predict_in_parallel(
    pipeline: OpenSetPipeline,
    batches: Iterable[Batch],
    profile: ColumnProfile | None,
    workers: int | Literal["auto"],
) -> Iterator[Prediction]:
    """Yield the prediction for each batch, from this many processes of one thread each.

    As in a plain loop, an error in the input is raised after the predictions for the rows above.
    """
    predict = partial(_predict_batch, pipeline, profile)
    batches = map(_without_cells, batches)
    first: list[Batch] = []
    try:
        first.extend(islice(batches, MIN_BATCHES))
    except Exception:
        yield from map(predict, first)
        raise
    if len(first) < MIN_BATCHES:
        yield from map(predict, first)
    else:
        from nusa.support.parallel_map import parallel_map  # a small table should not wait for it

        n_workers = _default_workers() if workers == "auto" else workers
        yield from parallel_map(predict, chain(first, batches), n_workers)


def _predict_batch(
    pipeline: OpenSetPipeline, profile: ColumnProfile | None, batch: Batch
) -> Prediction:
    [(_, prediction)] = predict_batches(pipeline, [batch], profile)
    return prediction


def _default_workers() -> int:
    from joblib import cpu_count  # which respects the CPU affinity and a container's quota

    return min(cpu_count(), MAX_DEFAULT_WORKERS)


def _without_cells(batch: Batch) -> Batch:
    """Return the batch in a form that is quick to pickle. Scoring does not need the raw cells."""
    return batch._replace(cells=None, layers=dict(batch.layers))
