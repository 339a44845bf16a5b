"""The review of a batch: whether it shows nothing, a new class or a shift, and what to do."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryFile
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from nusa.data.batch import Batch
from nusa.monitoring import review_page, review_wording
from nusa.monitoring.diagnosis import Diagnosis
from nusa.monitoring.group_files import bytes_writer, group_files
from nusa.monitoring.groups import Group, describe_groups, distinct_items, items_from_centre
from nusa.monitoring.heat_maps import HeatMap
from nusa.monitoring.outliers import UNGROUPED
from nusa.monitoring.plot import Plot, scatter_plot
from nusa.monitoring.profile import ColumnProfile
from nusa.monitoring.reference import ReferenceStatistics
from nusa.monitoring.refitting import fit_options
from nusa.monitoring.review_folder import write_review_folder
from nusa.monitoring.scan import Samples, Scan
from nusa.pages.rendering import in_frame
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import Prediction
from nusa.support.arrays import Array, batch_slices
from nusa.support.errors import InputError, format_names
from nusa.support.files import allow_overwrite
from nusa.support.spreadsheet import escape_formula, format_csv

MAX_COLUMNS_IN_ANSWER = 4
BYTES_PER_CELL = 64  # about what a cell takes as a Python object
JSON_KEYS = (
    "rows",
    "flagged",
    "expected",
    "drift",
    "new_class",
    "shift",
    "shifted_columns",
    "changes",
    "unexplained",
    "inconclusive",
    "p_value",
    "new_share",
    "problems",
    "limits",
)


@dataclass(frozen=True, repr=False, kw_only=True)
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
    new_class : bool
        Whether there are significantly more outliers, at the 1% level, than false alarms and a
        shift explain.
    shift : bool
        Whether the known classes have changed.
    shifted_columns : list of str
        The columns in which they have, the gravest change first.
    changes : list of str
        A sentence for each change.
    unexplained : bool
        Whether too many outliers remain when the shift is undone. A new class may be among them.
    inconclusive : bool
        Whether nothing was found only because the model's samples are dependent, so that those of
        the batch count as fewer.
    p_value : float
        The chance of such outliers if all samples were of the known classes, unchanged.
    new_share : float
        The estimated share of samples that are of no known class. It is 0 for a shift alone.
    groups : list of Group
        Candidate new classes, the largest first. Each has `group` (its number), `size`,
        `nearest_class`, the `columns` that set it apart, `examples` of its texts or images, a
        `p_value`, and whether it is `mixed`. There are none without `new_class`.
    members : DataFrame
        Each outlier's "row" or "file", its "group" if it has one, and any carried columns.
    problems : int
        The number of samples that could not be scored.
    first_problem : str
        Why the first of those could not.
    limits : str
        What the review cannot tell because the model is of an earlier release, or else "".
    plot : Plot or None
        What the page's scatter plot shows.
    details : PageDetails
        What else the page shows, and the files of the groups.
    """

    rows: int
    flagged: int
    expected: float
    new_class: bool
    shift: bool
    shifted_columns: list[str]
    changes: list[str]
    unexplained: bool
    inconclusive: bool
    p_value: float
    new_share: float
    groups: list[Group]
    members: pd.DataFrame
    problems: int
    first_problem: str
    limits: str
    plot: Plot | None
    details: review_page.PageDetails

    @property
    def drift(self) -> bool:
        """Whether there is a new class or a shift."""
        return self.new_class or self.shift

    @property
    def answer(self) -> str:
        """A sentence or two on whether something new is turning up, or the classes have shifted."""
        sentences = []
        if self.new_class:
            share = review_wording.format_share(self.new_share)
            sentences.append(f"Something new is turning up, in about {share} of the batch.")
        if self.shift:
            columns = format_names(self.shifted_columns, MAX_COLUMNS_IN_ANSWER)
            where = f", in {columns}" if columns else ""
            sentences.append(f"The known classes have shifted{where}.")
        if self.inconclusive:
            sentences.append("This batch is too small to tell whether something has changed.")
        return " ".join(sentences) or "There is no sign of a new class or a shift."

    @property
    def evidence(self) -> str:
        """A sentence or two with the counts behind `answer`."""
        sentences = [
            f"{self.flagged:,} of {self.rows:,} are flagged, where the false-alarm rate explains "
            f"about {self.expected:,.0f}."
        ]
        if self.details.flagged_without_shift is not None:
            sentences.append(f"Without the shift, {self.details.flagged_without_shift:,} would be.")
        if self.groups:
            groups = f"{len(self.groups)} groups, the largest" if self.groups[1:] else "one group,"
            sentences.append(f"Among them: {groups} of {self.groups[0].size:,}.")
        elif self.new_class:
            sentences.append("They are scattered, and form no group.")
        if self.unexplained:
            sentences.append("The shift does not explain them all, and could hide a new class.")
        if self.inconclusive:
            sentences.append(
                "These outliers would be too many for independent samples. But the model's were "
                "dependent, and one run of similar known samples could give them."
            )
        return " ".join(sentences)

    @property
    def advice(self) -> str:
        """A sentence or two on what to do."""
        if self.new_class and self.details.heat_maps:
            return (
                "Look at the heat maps. Give real defects to the next fit as confirmed outliers, "
                "and add only good photos to the training photos."
            )
        if self.new_class:
            samples = "each group that is" if self.groups else "any flagged samples of"
            both = " Add recent known samples too." if self.shift else ""
            return f"Label {samples} a new class, and fit again.{both}"
        if self.unexplained:
            return (
                "Look for a fault in the data. If the change is real, label recent samples and fit "
                "again. Calibrating on them restores only the false-alarm rate."
            )
        if self.shift:
            return (
                "Look for a fault in the data. If the change is real, calibrate on recent samples "
                "of the known classes, or label them and fit again."
            )
        if self.inconclusive:
            return "Look at the flagged samples in groups.csv, or review a larger batch."
        return "Nothing needs to be done."

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write review.html, groups.csv, review.json and each group's samples: all, or none.

        Parameters
        ----------
        folder : str or Path
            Files of those names in it are replaced only if they are an earlier review's, and
            nobody has changed them. A hidden file there holds their hashes.
        overwrite : bool, default=False
            Replace those files whatever they hold.
        """
        texts = {"review.json": self._to_json(), "review.html": review_page.render(self)}
        writers = {
            name: bytes_writer(text.encode(errors="backslashreplace"))
            for name, text in texts.items()
        }
        for file in self.details.group_files:
            writers |= file.writers
        with allow_overwrite(overwrite):
            write_review_folder(Path(folder), writers | {"groups.csv": self._write_members})

    def __repr__(self) -> str:
        """Show the answer and its evidence."""
        return f"{self.answer} {self.evidence}"

    def _repr_html_(self) -> str:
        return in_frame(review_page.render(self))

    def _to_json(self) -> str:
        groups = []
        for group in self.groups:
            # An image that was given in memory has no name to write.
            examples = [str(item) for item in group.examples if isinstance(item, str | Path)]
            groups.append(group._asdict() | {"examples": examples})
        summary = {key: getattr(self, key) for key in JSON_KEYS} | {"groups": groups}
        return json.dumps(summary, indent=1, ensure_ascii=False)

    def _write_members(self, path: Path) -> None:
        table = self.members.astype({"group": "Int64"})
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write(_escaped_csv([table.columns.tolist()]))
            for rows in batch_slices(len(table), BYTES_PER_CELL * table.shape[1]):
                file.write(_escaped_csv(table.iloc[rows].to_numpy(object, na_value=None).tolist()))


def review_samples(
    batches: Iterable[tuple[Batch, Prediction]],
    pipeline: OpenSetPipeline,
    profile: ColumnProfile | None,
    classes: Sequence[Any],
    *,
    reference: ReferenceStatistics | None = None,
    metadata: Mapping[str, Any] = MappingProxyType({}),
    source: Any = None,
) -> Review:
    """Return the review of some batches of samples, given the pipeline's prediction for each.

    The other arguments are the `Model`'s attributes, and the `source` of the samples.
    """
    assert pipeline.calibrator_ is not None
    reference = reference or ReferenceStatistics.approximate(pipeline, profile)
    options = fit_options(pipeline.schema_, metadata)
    with TemporaryFile() as scratch:
        scan = Scan(len(classes), scratch)
        for batch, prediction in batches:
            scan.add(batch, prediction)
        if scan.all.n_seen == 0:
            raise InputError(f"No sample could be scored. The first: {scan.first_problem}")
        diagnosis = Diagnosis(scan, pipeline, reference)
        numbers = diagnosis.group_numbers()
        files = group_files(scan, numbers, pipeline.schema_, options.get("label"))

    members = _members_table(scan, numbers)
    grouped_keys = members[scan.key_name][numbers != UNGROUPED]
    flagged = scan.flagged.samples
    ungrouped = flagged.select(~pd.Series(flagged.keys).isin(grouped_keys).to_numpy())
    details = review_page.PageDetails(
        batch=str(source) if isinstance(source, str | Path) else "",
        model="",
        date=datetime.now().astimezone().date().isoformat(),
        method=metadata.get("settings", {}).get("method", ""),
        classes=list(classes),
        false_alarm_rate=pipeline.calibrator_.false_alarm_rate,
        flagged_without_shift=diagnosis.n_unexplained,
        group_items=list(map(items_from_centre, diagnosis.clusters)),
        ungrouped_items=distinct_items(ungrouped.items[np.argsort(-ungrouped.score)]),
        group_files=files,
        fit_options=options,
        heat_maps=[
            heat_map
            for shown in (ungrouped, *(cluster.subsample for cluster in diagnosis.clusters))
            for heat_map in _heat_maps(shown, pipeline)
        ],
    )
    return Review(
        rows=scan.all.n_seen,
        flagged=scan.flagged.n_seen,
        expected=float(diagnosis.test.rate * scan.all.n_seen),
        new_class=diagnosis.new_class,
        shift=bool(diagnosis.shift or diagnosis.moved_classes),
        shifted_columns=review_wording.shifted_columns(diagnosis),
        changes=review_wording.describe_changes(diagnosis, classes),
        unexplained=not diagnosis.is_settled,
        inconclusive=diagnosis.is_inconclusive,
        p_value=diagnosis.p_value,
        new_share=_new_share(diagnosis, n_grouped=len(grouped_keys)),
        groups=describe_groups(diagnosis, profile, list(classes)),
        members=members,
        problems=scan.n_problems,
        first_problem=scan.first_problem,
        limits=review_wording.describe_limits(reference),
        plot=scatter_plot(diagnosis, grouped_keys, classes),
        details=details,
    )


def _heat_maps(samples: Samples, pipeline: OpenSetPipeline) -> list[HeatMap]:
    """Return the heat map of each of these samples that is a photo, from a model of defects."""
    term = pipeline.defect_term
    if term is None or not len(samples.x):
        return []
    layers = {name: samples.layers[name] for name in term.widths_}
    pairs = zip(samples.items, term.patch_scores(layers, samples.predicted), strict=True)
    return [HeatMap(photo, scores) for photo, scores in pairs if photo is not None]


def _new_share(diagnosis: Diagnosis, n_grouped: int) -> float:
    """Estimate the share of new samples. A shift lowers p-values too, so then they are not used."""
    scan = diagnosis.scan
    grouped_share = n_grouped / scan.all.n_seen
    if not (diagnosis.shift or diagnosis.moved_classes):
        estimate = diagnosis.test.new_share(scan.flagged.n_seen, scan.n_large_p_values)
    elif diagnosis.new_class and not diagnosis.moved_classes:
        estimate = diagnosis.test.excess_share(diagnosis.n_unexplained or 0)
    else:
        estimate = 0.0
    return max(estimate, grouped_share)


def _members_table(scan: Scan, groups: Array) -> pd.DataFrame:
    columns = {
        scan.key_name: np.concatenate(scan.keys),
        "group": pd.Series(groups, dtype="Int64").mask(groups == UNGROUPED),
    }
    for name in scan.carried[0]:
        columns[name] = np.concatenate([batch[name] for batch in scan.carried])
    return pd.DataFrame(columns)


def _escaped_csv(rows: list[list[Any]]) -> str:
    return format_csv(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
