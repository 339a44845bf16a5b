"""The format versions of a store. No other module knows of them.

Format 1 (release 0.1) differs from format 2 in two ways:

- It lacks the tables `outside` and `caught`.
- Its runs had other defaults: see `with_old_defaults`. A folder keeps them when it is extended,
  so the table `run` records the format in which the folder was begun.

The stores of release 0.2 have today's format, but lack the metrics `aupr_in` and `oscr` of an OOD
set. The CSV files beside them have fewer columns, and some methods had fewer parameters.
"""

import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nusa.data.dataset import Dataset
from nusa.support.errors import InputError
from nusa_experiments.store.tables import table_definition

FORMAT = 2
TABLES_ADDED_IN_FORMAT_2 = ("outside", "caught")
ORIGIN_KEY = "begun_in_format"  # in the table `run`; format 1 did not write it

# What release 0.2 lacked: CSV columns, and parameters with the values that its methods amounted to.
ADDED_CSV_COLUMNS = {"metrics.csv": {"head"}, "outside.csv": {"aupr_in", "oscr"}}
ADDED_PARAMETERS: dict[str, dict[str, Any]] = {
    "ash": {"variant": "s"},
    "fdbd": {"distance_as_normalizer": True},
    "nnguide": {"share": 1.0},
}


def mark_as_current(connection: sqlite3.Connection) -> None:
    """Record that a store has the current format."""
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def check_not_newer(connection: sqlite3.Connection, path: Path) -> None:
    """Raise `InputError` if a later release wrote the store."""
    stored_format = _stored_format(connection)
    if stored_format > FORMAT:
        raise InputError(
            f"{path} has store format {stored_format}, and this nusa reads up to {FORMAT}. "
            "Upgrade nusa."
        )


def migrate(connection: sqlite3.Connection, *, writable: bool) -> None:
    """Give a store that has just been opened the current format, as seen through `connection`.

    The file does not change yet. A reader gets temporary tables. A writer gets an open
    transaction, which its first change commits, so a refused run leaves the file as it was.
    """
    if _stored_format(connection) == FORMAT:
        return
    if writable:
        connection.execute("BEGIN")
        mark_as_current(connection)
    create = "CREATE TABLE" if writable else "CREATE TEMPORARY TABLE"
    for table in TABLES_ADDED_IN_FORMAT_2:
        connection.execute(f"{create} {table_definition(table)}")


def origin_entry(run_entries: Mapping[str, Any]) -> dict[str, int]:
    """Return the entry that records the format of a folder's first run, for the table `run`.

    `run_entries` is what that table holds so far: nothing, before the first run.
    """
    if not run_entries:
        return {ORIGIN_KEY: FORMAT}
    return {ORIGIN_KEY: run_entries.get(ORIGIN_KEY, 1)}


def has_old_defaults(run_entries: Mapping[str, Any]) -> bool:
    """Return whether the folder with this table `run` was begun with the old defaults."""
    return origin_entry(run_entries)[ORIGIN_KEY] == 1


def with_old_defaults(data: Dataset) -> Dataset:
    """Return the data as format 1 took "auto": split at random, and standardised."""
    if data.divide == "auto":
        data = replace(data, divide="random")
    if "scale" not in data.options and "scale" not in data.meta:
        data = replace(data, scale="standard")
    return data


def old_csv_columns(file_name: str, columns: Sequence[str]) -> list[str]:
    """Return those of a CSV file's columns that earlier releases wrote too."""
    return [column for column in columns if column not in ADDED_CSV_COLUMNS[file_name]]


def with_added_parameters(setting: dict[str, Any]) -> dict[str, Any]:
    """Return a method's stored setting, with the parameters that it has gained since."""
    added = ADDED_PARAMETERS.get(setting["method"], {})
    return setting | {key: value for key, value in added.items() if key not in setting}


def _stored_format(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]
