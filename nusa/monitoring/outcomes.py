"""One pass of a model over labelled samples, which keeps a few numbers of each but no features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from nusa.calibration.calibrator import ConformalCalibrator
from nusa.data.batch import Batch
from nusa.data.labelled import UNKNOWN, UNLABELLED, GroupNumbers, LabelMatcher, canonical_label
from nusa.io.limits import MAX_CLASSES
from nusa.monitoring.profile import ColumnProfile
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import NO_CLASS, Prediction
from nusa.support.arrays import Array
from nusa.support.errors import InputError

MAX_MISTAKES = 12  # of each kind
MAX_COLUMNS_DESCRIBED = 3

MistakeKind = Literal["missed", "false_alarm", "wrong_class"]


class TrueClass(NamedTuple):
    """A known class, an unknown class or an OOD set."""

    name: Any
    kind: Literal["known", "unknown", "ood"]


class Mistake(NamedTuple):
    """A sample that a model got wrong."""

    severity: float  # higher is worse, among mistakes of one kind
    source: str | None  # the name of its OOD set
    key: int | str  # its row from 1, or its file
    label: Any
    nearest_class: Any
    p_value: float
    confidence: float
    item: Any  # its text or image
    columns: list[str]  # its carried cells, and the values that are least usual for its class


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    """The truth and a model's answer for each sample, in arrays of shape (n_samples,).

    Attributes
    ----------
    true_classes : list of TrueClass
        The model's classes in their order, then each unknown class and OOD set as it was met.
    n_known_classes : int
        How many of those the model has.
    truth : ndarray
        An index into `true_classes`, or `UNLABELLED`.
    predicted : ndarray
        The index of the nearest class, or `NO_CLASS` if the sample could not be scored.
    flagged, score : ndarray
        As `outlier` and `score` in a `Prediction`.
    groups : ndarray or None
        An integer from 0 that dependent samples share.
    calibrator : ConformalCalibrator
        Set the flags.
    mistakes : dict of str to list of Mistake
        The worst of each kind.
    first_problem : str
        Why the first sample that could not be scored could not.
    """

    true_classes: list[TrueClass]
    n_known_classes: int
    truth: Array
    predicted: Array
    flagged: Array
    score: Array
    groups: Array | None
    calibrator: ConformalCalibrator
    mistakes: dict[MistakeKind, list[Mistake]]
    first_problem: str

    @property
    def is_usable(self) -> Array:
        """Whether each sample has a label and a score."""
        return (self.truth != UNLABELLED) & (self.predicted != NO_CLASS)

    @property
    def is_known(self) -> Array:
        """Whether each sample is usable, and of a known class."""
        return self.is_usable & (self.truth < self.n_known_classes)

    @property
    def is_unknown(self) -> Array:
        """Whether each sample is usable, and of an unknown class or an OOD set."""
        return self.is_usable & (self.truth >= self.n_known_classes)

    @property
    def open_set_truth(self) -> Array:
        """The right answer: the index of a known class, or `n_known_classes` for "unknown"."""
        return np.minimum(self.truth, self.n_known_classes)

    @property
    def open_set_answer(self) -> Array:
        """The model's answer, in the same terms."""
        return np.where(self.flagged, self.n_known_classes, self.predicted)


class OutcomeScan:
    """Collects the `Outcomes` of a pipeline from batches of labelled samples and of OOD sets."""

    def __init__(
        self,
        pipeline: OpenSetPipeline,
        classes: Sequence[Any],
        matcher: LabelMatcher,
        profile: ColumnProfile | None,
    ) -> None:
        self.pipeline = pipeline
        self.matcher = matcher
        self.profile = profile
        self.n_known_classes = len(classes)
        self.true_classes = [TrueClass(label, "known") for label in classes]
        self._index_of: dict[TrueClass, int] = {}
        self._arrays: dict[str, list[Array]] = {
            name: [] for name in ("truth", "predicted", "flagged", "score", "groups")
        }
        self._number_groups = GroupNumbers()
        self._n_rows: dict[str | None, int] = {}  # so far, of each source
        self._mistakes: dict[MistakeKind, list[Mistake]] = {
            "missed": [],
            "false_alarm": [],
            "wrong_class": [],
        }
        self._first_problem = ""

    def add(self, batch: Batch, ood_set: str | None = None) -> None:
        """Score the next batch. Without labels, its samples are of the first class."""
        batch = self.pipeline.read(batch)
        prediction = self.pipeline.predict(batch)
        roles = batch.roles or {}
        truth = np.zeros(len(prediction), np.int32)
        if ood_set is not None:
            truth[:] = self._index(TrueClass(ood_set, "ood"))
        elif "label" in roles:
            index_of = {text: self._label_index(text) for text in dict.fromkeys(roles["label"])}
            truth[:] = [index_of[text] for text in roles["label"]]

        self._arrays["truth"].append(truth)
        self._arrays["predicted"].append(prediction.class_index.astype(np.int32))
        self._arrays["flagged"].append(prediction.outlier)
        self._arrays["score"].append(prediction.score)
        if "group" in roles:
            self._arrays["groups"].append(self._number_groups(roles["group"]))

        first_row = self._n_rows.get(ood_set, 0) + 1
        self._n_rows[ood_set] = first_row - 1 + len(prediction)
        keys = batch.files or range(first_row, first_row + len(prediction))
        self._note_first_problem(prediction, keys, ood_set)
        self._keep_worst_mistakes(batch, prediction, truth, keys, ood_set)

    def outcomes(self) -> Outcomes:
        """Return what was collected."""
        whole = {name: np.concatenate(parts) for name, parts in self._arrays.items() if parts}
        groups = whole.get("groups")
        if groups is not None:  # the samples of the OOD sets, which came last, are independent
            n_others = len(whole["truth"]) - len(groups)
            groups = np.concatenate([groups, groups.max() + 1 + np.arange(n_others)])
        assert self.pipeline.calibrator_ is not None
        return Outcomes(
            true_classes=self.true_classes,
            n_known_classes=self.n_known_classes,
            truth=whole["truth"],
            predicted=whole["predicted"],
            flagged=whole["flagged"],
            score=whole["score"],
            groups=groups,
            calibrator=self.pipeline.calibrator_,
            mistakes=self._mistakes,
            first_problem=self._first_problem,
        )

    def _label_index(self, text: str) -> int:
        index = self.matcher.index(text)
        if index != UNKNOWN:
            return index
        return self._index(TrueClass(canonical_label(text), "unknown"))

    def _index(self, true_class: TrueClass) -> int:
        if true_class not in self._index_of:
            if len(self._index_of) >= MAX_CLASSES:
                raise InputError(
                    f"There are more than {MAX_CLASSES:,} labels that the model lacks, such as "
                    f"'{true_class.name}'. Are these really the labels?"
                )
            self._index_of[true_class] = len(self.true_classes)
            self.true_classes.append(true_class)
        return self._index_of[true_class]

    def _note_first_problem(
        self, prediction: Prediction, keys: Sequence[int | str], ood_set: str | None
    ) -> None:
        has_problem = prediction.problem != ""
        if has_problem.any() and not self._first_problem:
            row = has_problem.argmax()
            self._first_problem = f"{describe_key(keys[row], ood_set)}: {prediction.problem[row]}"

    def _keep_worst_mistakes(
        self,
        batch: Batch,
        prediction: Prediction,
        truth: Array,
        keys: Sequence[int | str],
        ood_set: str | None,
    ) -> None:
        is_known = (truth >= 0) & (truth < self.n_known_classes) & (prediction.problem == "")
        is_passed = ~prediction.outlier
        is_other_class = prediction.class_index != truth
        candidates: dict[MistakeKind, tuple[Array, Array]] = {
            "missed": ((truth >= self.n_known_classes) & is_passed, -prediction.score),
            "false_alarm": (is_known & prediction.outlier, prediction.score),
            "wrong_class": (is_known & is_passed & is_other_class, prediction.confidence),
        }
        for kind, (is_mistake, severity) in candidates.items():
            kept = self._mistakes[kind]
            if len(kept) == MAX_MISTAKES:
                is_mistake = is_mistake & (severity > kept[-1].severity)
            rows = np.flatnonzero(is_mistake)
            for row in rows[np.argsort(-severity[rows], kind="stable")[:MAX_MISTAKES]].tolist():
                nearest = prediction.class_index[row]
                mistake = Mistake(
                    severity=float(severity[row]),
                    source=ood_set,
                    key=keys[row],
                    label=self.true_classes[truth[row]].name,
                    nearest_class=self.true_classes[nearest].name,
                    p_value=float(prediction.p_value[row]),
                    confidence=float(prediction.confidence[row]),
                    item=None if batch.items is None else batch.items[row],
                    columns=self._describe(batch, row, truth[row] if is_known[row] else nearest),
                )
                kept.append(mistake)
            kept.sort(key=lambda mistake: -mistake.severity)
            del kept[MAX_MISTAKES:]

    def _describe(self, batch: Batch, row: int, label: int) -> list[str]:
        """Return a sample's carried cells, and its values that are least usual for a class."""
        texts = [f"{name} {cells[row]}" for name, cells in (batch.carried or {}).items()]
        if self.profile is None:
            return texts
        [deviation] = self.profile.deviation(batch.x[[row]], np.array([label]))
        for column in np.argsort(-deviation, kind="stable")[:MAX_COLUMNS_DESCRIBED].tolist():
            if deviation[column] > 0:
                texts.append(self.profile.describe_cell(batch, row, column, label))
        return texts


def describe_key(key: int | str, ood_set: str | None) -> str:
    """Return where a sample is, such as "row 7" or "cat.png of web"."""
    place = f"row {key}" if isinstance(key, int) else key
    return place if ood_set is None else f"{place} of {ood_set}"
