"""The review of a batch of samples: whether something new is turning up, and what it is."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nusa.data.reader import Batch
from nusa.monitoring import page
from nusa.monitoring.clustering import SCATTERED, cluster_outliers, nearest_indices
from nusa.monitoring.drift import SIGNIFICANCE_LEVEL, measure_drift
from nusa.monitoring.plot import UNGROUPED, Plot, scatter_plot
from nusa.monitoring.profile import ColumnProfile
from nusa.monitoring.scan import Samples, Scan
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import Prediction
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.files import allow_overwrite, starts_with
from nusa.support.output import Output
from nusa.support.spreadsheet import escape_formula, format_csv

MAX_COLUMNS_SHOWN = 4
MAX_TEXTS_SHOWN = 5
MAX_IMAGES_SHOWN = 8
MAJORITY = 0.5
JSON_KEYS = ("rows", "flagged", "expected", "drift", "p_value", "new_share", "problems")
RECORD = ".review-files.json"
# How each file of a review begins, in every release.
OPENINGS = {
    "review.json": ('{\n "rows":',),
    "review.html": (page.OPENING,),
    "groups.csv": ("row,group", "file,group"),
}


class Group(NamedTuple):
    """A cluster of flagged samples, which may be a new class."""

    group: int  # its number, from 1 for the largest
    size: int
    nearest_class: Any
    columns: list[str]  # descriptions of the columns that set it apart from that class
    examples: list[Any]  # its most typical texts or images


@dataclass(frozen=True, repr=False)
class Review:
    """What `Model.review` found in a batch of samples.

    Attributes
    ----------
    rows : int
        The number of samples that could be scored.
    flagged : int
        How many of them are outliers.
    expected : float
        How many outliers the false-alarm rate explains.
    drift : bool
        Whether there are significantly more than that, at the 1% level.
    p_value : float
        The chance of so many outliers if all samples were of known classes.
    new_share : float
        The estimated share of samples that are of no known class.
    groups : list of Group
        Clusters of outliers, the largest first. Each has `group` (its number), `size`,
        `nearest_class`, the `columns` that set it apart, and `examples` of its texts or images.
    members : DataFrame
        Each outlier's "row" or "file", its "group" if it has one, and any carried columns.
    problems : int
        The number of samples that could not be scored.
    first_problem : str
        Why the first of those could not.
    plot : Plot or None
        What the page's scatter plot shows.
    """

    rows: int
    flagged: int
    expected: float
    drift: bool
    p_value: float
    new_share: float
    groups: list[Group]
    members: pd.DataFrame
    problems: int
    first_problem: str
    plot: Plot | None

    @property
    def answer(self) -> str:
        """A sentence on whether something new is turning up."""
        if not self.drift:
            return "There is no sign of anything new."
        return f"Something new is turning up, in about {self.new_share:.0%} of the batch."

    @property
    def evidence(self) -> str:
        """A sentence or two with the counts behind `answer`."""
        counts = (
            f"{self.flagged:,} of {self.rows:,} are flagged, where the false-alarm rate explains "
            f"about {self.expected:,.0f}."
        )
        if not self.groups:
            return f"{counts} They are scattered, and form no group." if self.drift else counts
        groups = f"{len(self.groups)} groups, the largest" if len(self.groups) > 1 else "one group,"
        return f"{counts} Among them: {groups} of {self.groups[0].size:,}."

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write review.html, groups.csv and review.json: all three, or none if one fails.

        Parameters
        ----------
        folder : str or Path
            Files of those names in it are replaced only if they are an earlier review's, and
            nobody has changed them. A hidden file there holds their hashes.
        overwrite : bool, default=False
            Replace those files whatever they hold.
        """
        folder = Path(folder)
        texts = {
            folder / "review.json": self._to_json(),
            folder / "review.html": page.render(self),
            folder / "groups.csv": self._members_to_csv(),
        }
        contents = {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
        with allow_overwrite(overwrite):
            _output(folder).write(contents)

    def __repr__(self) -> str:
        """Show the answer and its evidence."""
        return f"{self.answer} {self.evidence}"

    def _repr_html_(self) -> str:
        return page.render_in_frame(self)

    def _to_json(self) -> str:
        groups = []
        for group in self.groups:
            # An image that was given in memory has no name to write.
            examples = [str(item) for item in group.examples if isinstance(item, str | Path)]
            groups.append(group._asdict() | {"examples": examples})
        summary = {key: getattr(self, key) for key in JSON_KEYS} | {"groups": groups}
        return json.dumps(summary, indent=1, ensure_ascii=False)

    def _members_to_csv(self) -> str:
        table = self.members.astype({"group": "Int64"})
        rows = [table.columns.tolist(), *table.to_numpy(object, na_value=None).tolist()]
        return format_csv(
            [escape_formula(cell) if isinstance(cell, str) else cell for cell in row]
            for row in rows
        )


def check_overwrite_review(folder: Path) -> None:
    """Refuse a folder in which a review would replace someone else's files, or their edits."""
    _output(folder).check(*(folder / name for name in OPENINGS))


def _output(folder: Path) -> Output:
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a review is a folder.")
    return Output(
        record=folder / RECORD,
        kind="a review",
        is_ours=lambda path: starts_with(*OPENINGS[path.name])(path),
    )


def review_samples(
    batches: Iterable[tuple[Batch, Prediction]],
    pipeline: OpenSetPipeline,
    profile: ColumnProfile | None,
    classes: Sequence[Any],
) -> Review:
    """Return the review of some batches of samples, given the pipeline's prediction for each."""
    assert pipeline.calibrator_ is not None
    with TemporaryFile() as scratch:
        scan = Scan(pipeline, scratch)
        for batch, prediction in batches:
            scan.add(batch, prediction)
        if scan.n_scored == 0:
            raise InputError(f"No sample could be scored. The first: {scan.first_problem}")
        subsample_groups, all_groups = _find_groups(scan)

    groups = []
    for number in range(1, subsample_groups.max(initial=UNGROUPED) + 1):
        members = scan.flagged.samples.select(subsample_groups == number)
        label = int(np.bincount(members.predicted).argmax())
        group = Group(
            group=number,
            size=int((all_groups == number).sum()),
            nearest_class=classes[label],
            columns=_unusual_columns(members.x, label, profile) if profile else [],
            examples=_typical_examples(members, is_text=pipeline.schema_.kind == "text"),
        )
        groups.append(group)
    drift = measure_drift(
        pipeline.calibrator_, scan.n_scored, scan.flagged.n_seen, scan.n_large_p_values
    )
    return Review(
        rows=scan.n_scored,
        flagged=scan.flagged.n_seen,
        expected=drift.expected,
        drift=drift.p_value <= SIGNIFICANCE_LEVEL,
        p_value=drift.p_value,
        new_share=drift.new_share,
        groups=groups,
        members=_members_table(scan, all_groups),
        problems=scan.n_problems,
        first_problem=scan.first_problem,
        plot=scatter_plot(scan.passed.samples, scan.flagged.samples, subsample_groups, classes),
    )


def _find_groups(scan: Scan) -> tuple[Array, Array]:
    """Return the group numbers of the subsample of flagged samples, and of all flagged samples."""
    points = scan.flagged.samples.points
    passed_weight = scan.flagged.share_kept / scan.passed.share_kept
    clusters = all_clusters = cluster_outliers(points, scan.passed.samples.points, passed_weight)
    if scan.flagged.n_seen > len(points):  # each sample goes with its nearest in the subsample
        batches = (batch for batch in scan.all_flagged_points() if len(batch))
        all_clusters = np.concatenate([clusters[nearest_indices(b, points)] for b in batches])

    n_clusters = clusters.max(initial=SCATTERED) + 1
    sizes = np.bincount(all_clusters[all_clusters != SCATTERED], minlength=n_clusters)
    size_ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    group_of_cluster = np.append(size_ranks + 1, UNGROUPED)  # `SCATTERED`, -1, indexes the last
    return group_of_cluster[clusters], group_of_cluster[all_clusters]


def _members_table(scan: Scan, groups: Array) -> pd.DataFrame:
    columns = {
        scan.key_name: np.concatenate(scan.keys),
        "group": pd.Series(groups, dtype="Int64").mask(groups == UNGROUPED),
    }
    for name in scan.carried[0]:
        columns[name] = np.concatenate([batch[name] for batch in scan.carried])
    return pd.DataFrame(columns)


def _unusual_columns(x: Array, label: int, profile: ColumnProfile) -> list[str]:
    """Describe the columns in which a group's typical values are most unusual for a class."""
    frame = pd.DataFrame(x[:, : profile.n_columns], dtype=float)
    medians = frame.median().mask(frame.isna().mean() > MAJORITY)
    typical = np.array([float(f"{value:.4g}") for value in medians])
    for column in profile.schema.categorical:
        typical[column] = frame[column].mode(dropna=False)[0]
    [deviation] = profile.deviation(typical[None], np.array([label]))
    most_unusual = np.argsort(-deviation, kind="stable")[:MAX_COLUMNS_SHOWN]
    return [profile.describe(label, c, typical[c]) for c in most_unusual if deviation[c] > 0]


def _typical_examples(members: Samples, is_text: bool) -> list[Any]:
    """Return the texts or images nearest to a group's centre."""
    distances = np.linalg.norm(members.points - members.points.mean(axis=0), axis=1)
    items = members.items[np.argsort(distances)]
    if is_text:
        return list(dict.fromkeys(items))[:MAX_TEXTS_SHOWN]
    return [item for item in items[:MAX_IMAGES_SHOWN] if item is not None]
