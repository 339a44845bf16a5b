"""Score the batches of a large table in several processes, while this one reads and writes."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from nusa.data.reader import Batch
from nusa.prediction import Prediction
from nusa.support.errors import InputError, spell_option

MIN_BATCHES = 4  # fewer are scored sooner than workers start
MAX_DEFAULT_WORKERS = 4  # one process reads and writes no faster than this many score


def check_workers(workers: object) -> None:
    """Raise `InputError` unless this is a number of processes, or None."""
    if workers is not None and (type(workers) is not int or workers < 1):
        raise InputError(f"{spell_option('workers')} must be a whole number, and at least 1.")


def predict_in_parallel(
    predict: Callable[[Batch], Prediction], batches: Iterable[Batch], workers: int | None
) -> Iterator[Prediction]:
    """Yield the prediction for each batch. With `workers=None` the available cores decide.

    As in a plain loop, an error in the input is raised after the predictions for the rows above.
    """
    errors: list[Exception] = []
    batches = _until_error(map(_without_cells, batches), errors)
    first = list(islice(batches, MIN_BATCHES))
    n_workers = (workers or _default_workers()) if len(first) == MIN_BATCHES else 1
    if n_workers == 1:
        yield from map(predict, chain(first, batches))
    else:
        from nusa.support.parallel_map import parallel_map  # a small table should not wait for it

        yield from parallel_map(predict, chain(first, batches), n_workers)
    if errors:
        raise errors[0]


def _default_workers() -> int:
    from joblib import cpu_count  # which respects the CPU affinity and a container's quota

    return min(cpu_count(), MAX_DEFAULT_WORKERS)


def _without_cells(batch: Batch) -> Batch:
    """Return the batch in a form that is quick to pickle. Scoring does not need the raw cells."""
    return batch._replace(cells=None, layers=dict(batch.layers))


def _until_error(batches: Iterator[Batch], errors: list[Exception]) -> Iterator[Batch]:
    """Yield the batches. An exception ends them, and is appended to `errors`."""
    try:
        yield from batches
    except Exception as error:
        errors.append(error)
