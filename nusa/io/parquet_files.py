"""Read Parquet: one file, or a folder of them as Spark, Dask and pandas write."""

import base64
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from nusa.io import limits
from nusa.io.cells import CellBatch, OpenTable, rows_per_batch
from nusa.io.input_file import InputFile
from nusa.io.names import fold_case, normalize_text
from nusa.support.errors import InputError
from nusa.support.optional import import_optional


class _ArrowTable(NamedTuple):
    """A Parquet file or folder that pyarrow has opened."""

    schema: Any
    file_metadata: Any  # of the first file
    n_rows: int
    read: Callable[[int], Iterable[Any]]  # gives record batches of at most this many rows


@contextmanager
def open_parquet(
    file: InputFile, named_columns: Collection[str], *, streaming: bool
) -> Iterator[OpenTable]:
    """Open a Parquet file or folder, as the data frame that was saved in it.

    Its dictionary columns and pandas categories are categorical. A pandas index is not a column,
    unless its case-folded name is among `named_columns`, or the table is being predicted
    (`streaming`), where other columns do no harm.
    """
    open_table = _open_folder if file.location.is_dir() else _open_file
    with open_table(file) as table:
        pandas_metadata = table.schema.pandas_metadata or {}
        index = [] if streaming else pandas_metadata.get("index_columns", [])
        positions = [
            position
            for position, name in enumerate(table.schema.names)
            if name not in index or fold_case(name) in named_columns
        ]
        fields = [table.schema.field(position) for position in positions]
        limits.check_size(file, 0 if streaming else table.n_rows, len(fields))
        names = _categorical_names(table)
        categorical = [position for position, field in enumerate(fields) if field.name in names]
        yield OpenTable(
            name=str(file),
            header=[normalize_text(field.name) for field in fields],
            batches=_read_batches(file, table, positions),
            declared_categorical=frozenset(categorical),
        )


def _import(module: str) -> Any:
    return import_optional(module, "tables", "Reading Parquet")


def _categorical_names(table: _ArrowTable) -> set[str]:
    """Return the columns that were saved as dictionaries, or as pandas categories."""
    arrow = _import("pyarrow")
    fields = list(table.schema)
    # pyarrow gives a dictionary of numbers as plain numbers. Only the writer's schema tells.
    if saved := (table.file_metadata.metadata or {}).get(b"ARROW:schema"):
        fields += arrow.ipc.read_schema(arrow.py_buffer(base64.b64decode(saved)))
    names = {field.name for field in fields if arrow.types.is_dictionary(field.type)}
    pandas_columns = (table.schema.pandas_metadata or {}).get("columns", [])
    return names | {
        column["name"] for column in pandas_columns if column["pandas_type"] == "categorical"
    }


@contextmanager
def _open_file(file: InputFile) -> Iterator[_ArrowTable]:
    try:
        opened = _import("pyarrow.parquet").ParquetFile(file.location, pre_buffer=False)
    except (_import("pyarrow").ArrowException, OSError) as error:
        raise InputError(f"{file} is truncated, or is not a Parquet file ({error}).") from error
    with opened:
        yield _ArrowTable(
            schema=opened.schema_arrow,
            file_metadata=opened.metadata,
            n_rows=opened.metadata.num_rows,
            read=opened.iter_batches,
        )


@contextmanager
def _open_folder(file: InputFile) -> Iterator[_ArrowTable]:
    """Open a folder's files in the order of their names. `key=value` subfolders are columns."""
    arrow = _import("pyarrow")
    datasets = _import("pyarrow.dataset")
    try:
        partitioning = datasets.HivePartitioning.discover(infer_dictionary=True)
        dataset = datasets.dataset(file.location, format="parquet", partitioning=partitioning)
        parts = list(dataset.get_fragments())
        # On its own, pyarrow takes the first file's columns and types for those of all.
        schemas = [dataset.schema, *(part.physical_schema for part in parts)]
        schema = arrow.unify_schemas(schemas, promote_options="permissive")
        n_rows = dataset.count_rows()
    except (arrow.ArrowException, OSError) as error:
        raise InputError(
            f"{file} does not hold the Parquet files of one table ({error})."
        ) from error
    if not parts:
        raise InputError(f"{file} is empty.")

    def read(batch_size: int) -> Iterator[Any]:
        for part in parts:
            yield from part.to_batches(schema=schema, batch_size=batch_size)

    yield _ArrowTable(schema=schema, file_metadata=parts[0].metadata, n_rows=n_rows, read=read)


def _read_batches(file: InputFile, table: _ArrowTable, positions: list[int]) -> Iterator[CellBatch]:
    first_row = 1
    try:
        for batch in table.read(rows_per_batch(len(positions))):
            if len(batch):
                frame = batch.select(positions).to_pandas(ignore_metadata=True)
                yield CellBatch.from_frame(frame, first_row)
                first_row += len(batch)
    except (_import("pyarrow").ArrowException, OSError) as error:
        raise InputError(f"{file} is damaged ({error}).") from error
