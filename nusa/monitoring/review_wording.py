"""The sentences with which a review says how the known classes have shifted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nusa.monitoring.diagnosis import Diagnosis
from nusa.monitoring.profile import column_name
from nusa.monitoring.reference import ReferenceStatistics
from nusa.monitoring.shift import ShareChange
from nusa.preprocessing.column_encoder import MISSING
from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.support.errors import format_names

MAX_DEVIATIONS_SHOWN = 1000  # more come from a column that hardly varied, and mean little
SMALL_SHARE = 0.095  # a smaller one is written with a decimal
MAX_CLASS_COLUMNS = 4


def format_share(share: float) -> str:
    """Return a percentage that never rounds a small share to zero."""
    return f"{100 * share:.2g}%" if 0 < share < SMALL_SHARE else f"{share:.0%}"


def shifted_columns(diagnosis: Diagnosis) -> list[str]:
    """Return the names of the columns that have changed, in the order of `describe_changes`."""
    columns: list[int] = []
    if shift := diagnosis.shift:
        columns += [change.column for change in shift.changes if change.code == MISSING]
        columns += [*shift.spread_columns, *shift.factors, *shift.moved_columns]
        columns += [change.column for change in shift.changes]
    for moved in diagnosis.moved_classes:
        columns += moved.columns
    return [column_name(diagnosis.pipeline.schema_, column) for column in dict.fromkeys(columns)]


def describe_changes(diagnosis: Diagnosis, classes: Sequence[Any]) -> list[str]:
    """Return a sentence for each change of the known classes, the gravest kinds first."""
    schema = diagnosis.pipeline.schema_
    sentences = []
    if shift := diagnosis.shift:
        sentences += [_share_change(schema, c) for c in shift.changes if c.code == MISSING]
        sentences += [
            f"{column_name(schema, column)} no longer fits the classes: its unit or its noise may "
            "have changed."
            for column in shift.spread_columns
        ]
        sentences += [
            f"{column_name(schema, column)} is about {factor:.2g} times as large as it was."
            for column, factor in shift.factors.items()
        ]
        if shift.offsets is not None:
            for column, size in shift.moved_columns.items():
                sentences.append(_offset(column_name(schema, column), shift.offsets[column], size))
            if shift.offsets[shift.reference.embedding_dimensions].any():
                sentences.append("The samples of most classes have changed in the same way.")
        sentences += [_share_change(schema, c) for c in shift.changes if c.code != MISSING]
    for moved in diagnosis.moved_classes:
        names = (column_name(schema, column) for column in moved.columns)
        sentences.append(
            f"{classes[moved.label]} has moved: hardly any sample passes as it, and "
            f"{moved.size:,} flagged ones lie next to it. They differ from it in "
            f"{format_names(names, MAX_CLASS_COLUMNS)}."
        )
    return sentences


def describe_limits(reference: ReferenceStatistics | None) -> str:
    """Return what a review cannot do with a model of an earlier release, or else ""."""
    if reference is None:
        return (
            "This model holds no averages of its classes, so a shift of the known classes looks "
            "like a new class here. Fit it again to tell them apart."
        )
    if not reference.is_approximate:
        return ""
    return (
        "This model holds only rough figures of its classes. So a shift is found only in its "
        "columns, and only if it causes outliers, and a small new class is missed more often. "
        "Fit it again for a full review."
    )


def _offset(name: str, offset: float, size: float) -> str:
    direction = "higher" if offset > 0 else "lower"
    rounded = np.format_float_positional(abs(offset), precision=2, fractional=False, trim="-")
    amount = rounded if len(rounded) <= len("0.0000012") else f"{abs(offset):.2g}"
    if abs(size) > MAX_DEVIATIONS_SHOWN:
        return f"{name} is {direction} by {amount}."
    return f"{name} is {direction} by {amount} ({abs(size):.1f} standard deviations of a class)."


def _share_change(schema: Schema, change: ShareChange) -> str:
    if change.code == MISSING:
        what = "is missing"
    elif change.code == UNSEEN:
        what = "has a value that training never saw"
    else:
        what = f'is "{schema.categorical[change.column][change.code]}"'
    before = "" if np.isnan(change.usual_share) else f", up from {change.usual_share:.0%}"
    return (
        f"{column_name(schema, change.column)} {what} in {change.share:.0%} of the batch{before}."
    )
