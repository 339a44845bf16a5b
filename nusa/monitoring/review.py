"""The review of a batch, and its folder."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nusa.data.reader import Batch
from nusa.decision import Decision
from nusa.monitoring import page
from nusa.monitoring.batch import Rows, ScannedBatch
from nusa.monitoring.drift import LEVEL, measure_drift
from nusa.monitoring.grouping import SCATTERED, group, nearest_of
from nusa.monitoring.profile import Profile
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.files import atomic_write, check_overwrite, starts_with
from nusa.support.spreadsheet import escape_formula

COLUMNS_SHOWN, SENTENCES_SHOWN, PHOTOS_SHOWN = 4, 5, 8


class Group(NamedTuple):
    """A candidate new class."""

    group: int  # from 1, the largest
    size: int
    nearest_class: Any
    columns: list[str]  # those that set it apart
    examples: list[Any]  # its most typical sentences or photos


@dataclass(frozen=True, repr=False)
class Review:
    """What `Model.review` gives.

    Of the `rows` that could be scored, `flagged` are outliers, and the false-alarm rate explains
    `expected`. `drift` says whether there are more than that, at the 1% level, and `new_share`
    estimates the new rows' share. `groups` are the candidate new classes, and `members` is a data
    frame of each flagged row with its group.
    """

    rows: int
    flagged: int
    expected: float
    drift: bool
    p_value: float
    new_share: float
    groups: list[Group]
    members: pd.DataFrame
    problems: int  # rows that could not be scored
    first_problem: str
    plot: page.Plot | None

    @property
    def answer(self) -> str:
        """A sentence on whether something new is turning up."""
        if not self.drift:
            return "There is no sign of anything new."
        return f"Something new is turning up, in about {self.new_share:.0%} of the batch."

    @property
    def evidence(self) -> str:
        text = (
            f"{self.flagged:,} of {self.rows:,} are flagged, where the false-alarm rate explains "
            f"about {self.expected:,.0f}."
        )
        if not self.groups:
            return text + " They are scattered, and form no group." * self.drift
        several = f"{len(self.groups)} groups, the largest" if self.groups[1:] else "one group,"
        return f"{text} Among them: {several} of {self.groups[0].size:,}."

    def save(self, folder: str | Path) -> None:
        """Write review.html, groups.csv and review.json, in place of an earlier review's only."""
        keys = ("rows", "flagged", "expected", "drift", "p_value", "new_share", "problems")
        summary = {key: getattr(self, key) for key in keys}
        summary["groups"] = [
            one._asdict()
            | {"examples": [str(e) for e in one.examples if isinstance(e, str | Path)]}
            for one in self.groups
        ]
        table = self.members.map(
            lambda cell: escape_formula(cell) if isinstance(cell, str) else cell
        )
        table = table.rename(columns=escape_formula)
        files = {
            "review.json": json.dumps(summary, indent=1, ensure_ascii=False),
            "groups.csv": table.astype({"group": "Int64"}).to_csv(index=False, lineterminator="\n"),
            "review.html": page.render(self),
        }
        check_overwrite_review(
            folder := Path(folder), files["groups.csv"].partition("\n")[0] + "\n"
        )
        for name, text in files.items():
            with atomic_write(folder / name) as scratch:
                scratch.write_bytes(text.encode(errors="backslashreplace"))

    def __repr__(self) -> str:
        return f"{self.answer} {self.evidence}"

    def _repr_html_(self) -> str:
        return page.framed(self)


def check_overwrite_review(folder: Path, header: str = "") -> None:
    """Refuse a folder in which a review's files would replace someone else's.

    A groups.csv with columns that the new `header` lacks may hold a user's labels.
    """
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a review is a folder.")
    check_overwrite(folder / "review.html", "a review", starts_with(page.OPENING))
    check_overwrite(folder / "review.json", "a review", starts_with('{\n "rows":'))
    ours = ("row,group\n", "file,group\n", header) if header else ("row,group", "file,group")
    check_overwrite(folder / "groups.csv", "a review", starts_with(*ours))


def review_batch(
    blocks: Iterable[Batch], decision: Decision, schema: Schema, classes: Sequence[Any]
) -> Review:
    with TemporaryFile() as spill:
        batch = ScannedBatch(blocks, decision, schema, spill)
        flagged, passed = batch.flagged.rows, batch.passed.rows
        assert flagged is not None and passed is not None
        if not (rows := batch.flagged.seen + batch.passed.seen):
            raise InputError(f"No row could be scored. The first: {batch.first_problem}")
        shares = [len(s.lots) / s.seen if s.seen else 1 for s in (batch.flagged, batch.passed)]
        labels = everyone = group(flagged.point, passed.point, shares[0] / shares[1])
        if batch.flagged.seen > len(labels):  # the rest go with the nearest in the sample
            spill.seek(0)
            spilled = (np.load(spill) for _ in batch.keys)
            everyone = np.concatenate(
                [labels[nearest_of(p, flagged.point)] for p in spilled if len(p)]
            )
    sizes = np.bincount(everyone[everyone != SCATTERED], minlength=labels.max(initial=-1) + 1)
    order = np.argsort(-sizes, kind="stable")
    number = np.r_[np.argsort(order) + 1, 0]  # of each label; 0, the last, for SCATTERED
    groups = [
        _described(
            int(number[label]), int(sizes[label]), Rows(*(a[labels == label] for a in flagged)),
            decision.profile, schema, classes,
        )
        for label in order
    ]  # fmt: skip
    members = pd.DataFrame(
        {
            "file" if batch.by_file else "row": np.concatenate(batch.keys),
            "group": pd.Series(number[everyone], dtype="Int64").mask(everyone == SCATTERED),
        }
    )
    for name in batch.carried[0]:
        members[name] = np.concatenate([cells[name] for cells in batch.carried])
    expected, p_value, share = measure_drift(decision.rule, rows, batch.flagged.seen, batch.usual)
    plot = page.place(passed.point, passed.nearest, flagged.point, number[labels], classes)
    counts = rows, batch.flagged.seen, expected, p_value <= LEVEL, p_value, share
    return Review(*counts, groups, members, batch.problems, batch.first_problem, plot)


def _described(
    number: int,
    size: int,
    rows: Rows,
    profile: Profile | None,
    schema: Schema,
    classes: Sequence[Any],
) -> Group:
    label, columns = int(np.bincount(rows.nearest).argmax()), []
    if profile:
        typical = _typical_row(rows.x, schema)
        [odd] = profile.oddness(typical[None], np.array([label]), schema)
        worst = [c for c in np.argsort(-odd, kind="stable")[:COLUMNS_SHOWN] if odd[c] > 0]
        columns = [profile.describe(schema, label, c, typical[c]) for c in worst]
    central = rows.item[np.argsort(np.linalg.norm(rows.point - rows.point.mean(0), axis=1))]
    if schema.text_column:
        examples = list(dict.fromkeys(central))[:SENTENCES_SHOWN]
    else:
        examples = [item for item in central[:PHOTOS_SHOWN] if item is not None]
    return Group(number, size, classes[label], columns, examples)


def _typical_row(x: Array, schema: Schema) -> Array:
    """Medians to four digits, and a category's commonest value; a gap where most rows have one."""
    frame = pd.DataFrame(x[:, : len(schema.columns) or None], dtype=float)
    medians = frame.median().mask(frame.isna().mean() > 0.5)
    typical = np.array([float(f"{value:.4g}") for value in medians])
    for column in schema.categorical:
        typical[column] = frame[column].mode(dropna=False)[0]
    return typical
