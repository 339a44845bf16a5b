"""The table classifier: the mean of a kernel head, a forest and gradient-boosted trees."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nusa.classifiers.base import Classification, Classifier
from nusa.classifiers.basis import Basis, fit_basis
from nusa.classifiers.kernel import KernelHead, KernelHyperparameters, KernelOutput
from nusa.classifiers.kernel_space import KernelSpace
from nusa.classifiers.landmarks import landmark_of_each_sample
from nusa.classifiers.table.boosting import BoostedTrees
from nusa.classifiers.table.features import TableFeatures, Views
from nusa.classifiers.table.forest import Forest
from nusa.classifiers.table.neighbours import LandmarkNeighbours, Neighbourhood
from nusa.classifiers.table.training import fit_boosting, fit_forest, fit_forest_against_noise
from nusa.preprocessing.encoder import FeatureSchema
from nusa.support.arrays import (
    Array,
    batch_slices,
    position_in_class,
    softmax,
    stratified_subsample,
)
from nusa.support.disclosure import Disclosure
from nusa.support.distances import nearest_other_sample

MAX_ROWS = 200_000  # more training samples are subsampled
MAX_KERNEL_ROWS = 50_000
FEW_SAMPLES = 300  # with fewer, boosting overfits, and gets less weight
MAX_BOOSTED_CLASSES = 100  # boosting grows a tree for each class in each round

N_LANDMARKS = 2000
N_LANDMARKS_FOR_MANY_CLUSTERS = 20_000
# With landmarks="auto", the kernel head takes this many of them, or 30 for each class.
MIN_KERNEL_LANDMARKS = 700
KERNEL_LANDMARKS_PER_CLASS = 30
MIN_UNCOVERED_SHARE = 0.05  # of the samples, for the data to count as many clusters
UNCOVERED_DISTANCE_RATIO = 2.0  # beyond what the thinning of a smooth density explains
MIN_ACCURACY_GAIN = 0.05  # of the nearest neighbour over the kernel head, to get most of the weight

MIN_IMPORTANCE_SHARE = 0.05  # of the mean importance, which is added to that of every feature
MIN_FEATURE_STD = 0.3  # so that a rare category is not magnified
MIN_PROBABILITY = 1e-9


class MemberWeights(NamedTuple):
    """The weight of each member in the mean of their class probabilities."""

    kernel_head: float
    forest: float
    boosting: float
    neighbours: float


USUAL_WEIGHTS = MemberWeights(kernel_head=0.25, forest=0.25, boosting=0.5, neighbours=0.0)
FEW_SAMPLES_WEIGHTS = MemberWeights(kernel_head=0.4, forest=0.4, boosting=0.2, neighbours=0.0)
MANY_CLUSTERS_WEIGHTS = MemberWeights(kernel_head=0.1, forest=0.15, boosting=0.15, neighbours=0.6)


@dataclass(frozen=True)
class TableOutput(Classification):
    """A classification with the table classifier's intermediate results."""

    views: Views
    neighbours: Neighbourhood  # in the blended view, weighted by importance
    votes: Array  # the forest's shares: of the classes, or with one class of (samples, noise)
    kernel: KernelOutput | None  # with several classes
    linear_neighbours: Neighbourhood | None  # with one class


class TableClassifier(Classifier[TableOutput]):
    """A soft-voting ensemble for tables, whose members also serve `nusa-auto`'s score.

    1. `TableFeatures` adds target encodings, and sets irrelevant columns apart.
    2. Extremely randomized trees and gradient-boosted trees are fitted.
    3. Landmarks are mixed from the training samples, once for all members.
    4. A `KernelHead` is fitted on some of them.
    5. `LandmarkNeighbours` searches all of them, with each number through `QuantileBlend` and
       each feature scaled by the square root of its importance in the forest.

    With one class there is nothing to tell apart, so steps 2 and 4 are left out. A forest then
    learns to tell the samples from noisy copies of them, and the landmarks are also searched
    without `QuantileBlend`.

    Parameters
    ----------
    hyperparameters : KernelHyperparameters
        Those of the kernel head.
    seed : int
        Decides the landmarks and the trees.

    Attributes
    ----------
    features_ : TableFeatures
    forest_ : Forest
    boosting_ : BoostedTrees or None
        There are no boosted trees for one class, or for more than 100.
    kernel_head_ : KernelHead or None
    neighbours_ : LandmarkNeighbours
    linear_neighbours_ : LandmarkNeighbours or None
    feature_weights_ : ndarray of shape (n_relevant_features,)
        The scales of step 5.
    landmark_labels_ : ndarray of shape (n_landmarks,)
        The class of each landmark.
    member_weights_ : ndarray of shape (4,)
        The `MemberWeights`. The neighbours vote only where the data is many small clusters.
    leave_one_out_x_ : ndarray
        The linear view of the samples that the members' `leave_one_out_` describe. It is not saved.
    """

    stored_attributes = ("feature_weights_", "landmark_labels_", "member_weights_")
    stored_parts = (
        ("features_", TableFeatures),
        ("forest_", Forest),
        ("boosting_", BoostedTrees),
        ("kernel_head_", KernelHead),
        ("neighbours_", LandmarkNeighbours),
        ("linear_neighbours_", LandmarkNeighbours),
    )

    disclosure = Disclosure(
        "mixtures",
        "Landmarks with their classes, each a mixture of up to five neighbouring samples, from "
        "which some samples may be recovered. A landmark can show one sample's categories. Also "
        "decision trees, whose cut points lie between training values; the share of each class in "
        "each category; averages of each column's values; the mean and the covariance.",
    )

    boosting_: BoostedTrees | None = None
    kernel_head_: KernelHead | None = None
    linear_neighbours_: LandmarkNeighbours | None = None

    def __init__(self, hyperparameters: KernelHyperparameters, seed: int) -> None:
        self.hyperparameters = hyperparameters
        self.seed = seed

    def fit(
        self,
        x: Array,
        y: Array,
        feature_schema: FeatureSchema | None = None,
        outliers: Array | None = None,
    ) -> Self:
        """Fit on `WITH_CODES` features. Columns in which confirmed `outliers` differ are kept."""
        rng = np.random.default_rng(self.seed)
        if len(x) > MAX_ROWS:
            rows = stratified_subsample(y, MAX_ROWS, rng)
            x, y = x[rows], y[rows]
        feature_schema = feature_schema or FeatureSchema.of_numbers(x.shape[1])
        outliers = x[:0] if outliers is None else outliers
        self.features_ = TableFeatures()
        cross_fitted = self.features_.fit_transform(x, y, feature_schema, outliers, rng)
        views = self.features_.transform(x)

        self.feature_weights_ = np.ones(cross_fitted.shape[1])
        if y.max() > 0:
            self._fit_trees(cross_fitted, views.native, y, rng)
        rows = stratified_subsample(y, MAX_KERNEL_ROWS, rng)
        self._fit_landmark_members(Views(*(view[rows] for view in views)), y[rows], rng)
        return self

    def forward(self, x: Array) -> TableOutput:
        """Return the classes and logits of a batch, with what the members computed."""
        views = self.features_.transform(x)
        neighbours = self.neighbours_.search(views.blended * self.feature_weights_)
        kernel = self.kernel_head_.forward(views.linear) if self.kernel_head_ else None
        votes = self.forest_.vote_shares(views.blended)
        probabilities = np.ones((len(x), 1))
        if kernel is not None:
            probabilities = self._mean_probabilities(views, kernel, votes, neighbours)
        linear_neighbours = None
        if self.linear_neighbours_ is not None:
            linear_neighbours = self.linear_neighbours_.search(views.linear)
        return TableOutput(
            predicted=probabilities.argmax(axis=1),
            logits=np.log(probabilities + MIN_PROBABILITY),
            views=views,
            neighbours=neighbours,
            votes=votes,
            kernel=kernel,
            linear_neighbours=linear_neighbours,
        )

    def batches(self, n_samples: int) -> list[slice]:
        """Return slices whose features and kernel take little memory."""
        n_features = len(self.features_.relevant_) + len(self.features_.irrelevant_)
        n_landmarks = len(self.kernel_head_.landmarks_) if self.kernel_head_ else 0
        return batch_slices(n_samples, values_per_row=n_landmarks + len(Views._fields) * n_features)

    @property
    def member_weights(self) -> MemberWeights:
        """The weight of each member in the class probabilities."""
        return MemberWeights(*self.member_weights_.tolist())

    def _mean_probabilities(
        self, views: Views, kernel: KernelOutput, votes: Array, neighbours: Neighbourhood
    ) -> Array:
        weights = self.member_weights
        mean = weights.kernel_head * softmax(kernel.logits)
        mean += weights.forest * votes
        if self.boosting_ is not None:
            mean += weights.boosting * softmax(self.boosting_.logits(views.native))
        nearest_labels = self.landmark_labels_[neighbours.indices[:, 0]]
        mean[np.arange(len(mean)), nearest_labels] += weights.neighbours
        return mean / mean.sum(axis=1, keepdims=True)

    def _fit_trees(self, blended: Array, native: Array, y: Array, rng: np.random.Generator) -> None:
        n_classes = y.max() + 1
        forest = fit_forest(blended, y, rng)
        self.forest_ = forest.trees
        importances = forest.importances + MIN_IMPORTANCE_SHARE / blended.shape[1]
        self.feature_weights_ = np.sqrt(importances) / blended.std(axis=0).clip(min=MIN_FEATURE_STD)
        if n_classes <= MAX_BOOSTED_CLASSES:
            self.boosting_ = fit_boosting(native, y, len(self.features_.native_codes_), rng)

    def _fit_landmark_members(self, views: Views, y: Array, rng: np.random.Generator) -> None:
        n_classes = y.max() + 1
        weighted = views.blended * self.feature_weights_
        coverage = _measure_coverage(weighted, y, rng)
        n_kernel_landmarks = self._n_kernel_landmarks(n_classes)
        n_landmarks = N_LANDMARKS_FOR_MANY_CLUSTERS if coverage.is_poor else N_LANDMARKS
        space = KernelSpace(self.hyperparameters.width)
        basis = fit_basis(
            views.linear,
            y,
            space,
            max(n_landmarks, n_kernel_landmarks),
            self.seed,
            mask_sparingly=True,
        )
        self.landmark_labels_ = y[basis.landmarks.anchors]

        self.member_weights_ = np.array(
            FEW_SAMPLES_WEIGHTS if len(y) < FEW_SAMPLES else USUAL_WEIGHTS
        )
        probes = stratified_subsample(y, N_LANDMARKS, rng)
        if n_classes > 1:
            head_basis = _with_fewer_landmarks(basis, self.landmark_labels_, n_kernel_landmarks)
            self.kernel_head_ = KernelHead(self.hyperparameters, self.seed)
            leave_one_out = self.kernel_head_.fit_on_basis(
                views.linear, y, head_basis
            ).leave_one_out_
            probes = leave_one_out.indices
            kernel_accuracy = (leave_one_out.regression.argmax(axis=1) == y[probes]).mean()
            if coverage.is_poor and coverage.accuracy > kernel_accuracy + MIN_ACCURACY_GAIN:
                self.member_weights_ = np.array(MANY_CLUSTERS_WEIGHTS)

        points = space.inverse_transform(basis.landmarks.points)
        own_landmark = landmark_of_each_sample(basis.landmarks.anchors, len(y))[probes]
        self.leave_one_out_x_ = views.linear[probes]
        blended_points = self.features_.blend(points)
        self.neighbours_ = LandmarkNeighbours()
        self.neighbours_.fit(
            blended_points * self.feature_weights_, weighted[probes], own_landmark, rng
        )
        if n_classes == 1:
            self.forest_ = fit_forest_against_noise(views.blended, rng)
            self.linear_neighbours_ = LandmarkNeighbours()
            self.linear_neighbours_.fit(points, views.linear[probes], own_landmark, rng)

    def _n_kernel_landmarks(self, n_classes: int) -> int:
        if self.hyperparameters.landmarks != "auto":
            return self.hyperparameters.landmarks
        return min(max(KERNEL_LANDMARKS_PER_CLASS * n_classes, MIN_KERNEL_LANDMARKS), N_LANDMARKS)


class _Coverage(NamedTuple):
    is_poor: bool  # whether `N_LANDMARKS` would miss whole clusters
    accuracy: float  # of the nearest-neighbour rule, if so


def _measure_coverage(x: Array, y: Array, rng: np.random.Generator) -> _Coverage:
    """Compare the distances to the nearest of few samples and of many.

    Where the density is smooth in d dimensions, m times the samples bring the nearest one closer
    by m ** (2 / d) in squared distance. Where the few miss whole clusters, it is by far more.
    """
    if len(x) < 2 * N_LANDMARKS:
        return _Coverage(is_poor=False, accuracy=0.0)
    rows = rng.permutation(len(x))[:N_LANDMARKS_FOR_MANY_CLUSTERS]
    _, to_few = nearest_other_sample(x[rows[:N_LANDMARKS]])
    nearest, to_many = nearest_other_sample(x[rows])
    smooth_ratio = (len(rows) / N_LANDMARKS) ** (2 / x.shape[1])
    far_from_few, far_from_many = np.quantile([to_few, to_many], 1 - MIN_UNCOVERED_SHARE, axis=1)
    return _Coverage(
        is_poor=bool(far_from_few > UNCOVERED_DISTANCE_RATIO * smooth_ratio * far_from_many),
        accuracy=float((y[rows[nearest]] == y[rows[: len(nearest)]]).mean()),
    )


def _with_fewer_landmarks(basis: Basis, labels: Array, n_landmarks: int) -> Basis:
    """Return the basis with the first landmarks of each class, which are a random choice."""
    class_by_class_in_turn = np.lexsort((labels, position_in_class(labels)))
    kept = np.sort(class_by_class_in_turn[:n_landmarks])
    return basis._replace(landmarks=basis.landmarks.select(kept))
