"""The detector of `nusa-auto` for tables and plain arrays."""

from typing import NamedTuple, Self

import numpy as np

from nusa.classifiers.kernel import KernelHyperparameters, KernelOutput, LeaveOneOut
from nusa.classifiers.table.classifier import TableClassifier, TableOutput
from nusa.detectors.auto.outlier_examples import Geometry
from nusa.detectors.auto.penalties import (
    FarSamplesPenalty,
    IrrelevantColumnsPenalty,
    LinearRelationsPenalty,
)
from nusa.detectors.base import Savable
from nusa.detectors.classifier_based import ClassifierDetector
from nusa.detectors.nusa_kernel import MIN_COMPONENT_STD, log_landmark_distance, one_hot_distance
from nusa.preprocessing.encoder import FeatureSchema
from nusa.support.arrays import Array, subsample_evenly
from nusa.support.disclosure import Disclosure


class ScoreWeights(NamedTuple):
    """The weights of the score components. The first two fields multiply standardized ones."""

    neighbours: tuple[float, ...]  # of `LandmarkNeighbours.components`
    linear: tuple[float, ...]  # of the same in the linear view, or else of `_kernel_components`
    forest: float  # of `_forest_component`


SEVERAL_CLASSES = ScoreWeights(neighbours=(1.0, 1.0, 0.3), linear=(0.5, 2.0), forest=4.0)
ONE_CLASS = ScoreWeights(neighbours=(1.0, 1.0, 0.5), linear=(0.0, 2.5, 0.0), forest=8.0)
MANY_CLUSTERS = ScoreWeights(neighbours=(3.0, 1.0, 0.3), linear=(0.0, 0.0), forest=0.0)

MIN_VOTE_SHARE = 1e-9  # keeps the logarithm finite
MAX_RELATION_ROWS = 20_000


class TableDetector(ClassifierDetector[TableClassifier], Savable):
    """A weighted sum of score components from the members of a `TableClassifier`.

    docs/methods.md has the formulas. Each distance is standardized by its leave-one-out values
    on the training samples.

    Attributes
    ----------
    component_mean_, component_coef_ : ndarray of shape (n_components,)
        The sum is (components − mean) · coef, where coef is the weight over the deviation.
    forest_weight_ : ndarray of shape (1,)
        The weight of the forest's component, which is not standardized.
    far_samples_ : FarSamplesPenalty or None
    irrelevant_columns_ : IrrelevantColumnsPenalty or None
    linear_relations_ : LinearRelationsPenalty or None
    """

    Parameters = KernelHyperparameters
    stored_attributes = ("component_mean_", "component_coef_", "forest_weight_")
    stored_parts = (
        ("far_samples_", FarSamplesPenalty),
        ("irrelevant_columns_", IrrelevantColumnsPenalty),
        ("linear_relations_", LinearRelationsPenalty),
    )

    disclosure = Disclosure(
        "summaries",
        "The scale of each score component, and any linear relations among the columns.",
    )

    far_samples_: FarSamplesPenalty | None = None
    irrelevant_columns_: IrrelevantColumnsPenalty | None = None
    linear_relations_: LinearRelationsPenalty | None = None

    def new_classifier(self) -> TableClassifier:
        """Return the unfitted table classifier."""
        return TableClassifier(self.parameters, self.seed)

    def fit_columns(
        self, x: Array, y: Array, feature_schema: FeatureSchema, outliers: Array
    ) -> Self:
        """Fit on the encoder's `WITH_CODES` features, with any confirmed outliers."""
        return self.fit(x, y, classifier=self.new_classifier().fit(x, y, feature_schema, outliers))

    def geometry(self, x: Array, output: TableOutput) -> Geometry:
        """Return where the samples of a forward pass lie, for comparing them with outliers."""
        if output.kernel:
            return self._geometry(output.views.linear, output.kernel.squared_landmark_distance)
        assert output.linear_neighbours is not None
        return Geometry(output.views.linear, output.linear_neighbours.squared_distances[:, 0])

    def leave_one_out_geometry(self, x: Array) -> Geometry:
        """Return the same for some of the training samples `x`, as if they were new."""
        classifier = self.classifier_
        linear = classifier.leave_one_out_x_
        if classifier.kernel_head_:
            leave_one_out = classifier.kernel_head_.leave_one_out_
            return self._geometry(linear, leave_one_out.squared_landmark_distance)
        assert classifier.linear_neighbours_ is not None
        return Geometry(
            linear, classifier.linear_neighbours_.leave_one_out_.squared_distances[:, 0]
        )

    def blended_view_at(self, points: Array) -> Array:
        """Return the blended view of the samples that lie at these points of the geometry."""
        head = self.classifier_.kernel_head_
        linear = head.space_.inverse_transform(points) if head else points
        return self.classifier_.features_.blend(linear)

    def _geometry(self, linear: Array, squared_landmark_distance: Array) -> Geometry:
        head = self.classifier_.kernel_head_
        assert head is not None
        return Geometry(head.space_.transform(linear), squared_landmark_distance)

    def _fit(self, x: Array, y: Array) -> None:
        weights = self._weights()
        components = self._leave_one_out_components()
        deviations = components.std(axis=0).clip(min=MIN_COMPONENT_STD)
        self.component_mean_ = components.mean(axis=0)
        self.component_coef_ = np.array(weights.neighbours + weights.linear) / deviations
        self.forest_weight_ = np.array([weights.forest])

        if weights is SEVERAL_CLASSES:
            distances = self.leave_one_out_geometry(x).squared_landmark_distance
            self.far_samples_ = FarSamplesPenalty().fit(distances)

        features = self.classifier_.features_
        samples = subsample_evenly(x, MAX_RELATION_ROWS)
        views = features.transform(samples)
        if views.irrelevant.size:
            self.irrelevant_columns_ = IrrelevantColumnsPenalty().fit(views.irrelevant)
        # A small summand of a total may look irrelevant, so all numbers are searched.
        numbers = samples[:, : features.n_numeric + len(features.irrelevant_)]
        self.linear_relations_ = LinearRelationsPenalty.fit_if_any(numbers)

    def _score_output(self, x: Array, output: TableOutput) -> Array:
        scores = (self._components(output) - self.component_mean_) @ self.component_coef_
        scores += self.forest_weight_ * self._forest_component(output.votes)
        if self.far_samples_ is not None:
            assert output.kernel is not None
            scores += self.far_samples_.penalty(output.kernel.squared_landmark_distance)
        if self.irrelevant_columns_ is not None:
            scores += self.irrelevant_columns_.penalty(output.views.irrelevant)
        if self.linear_relations_ is not None:
            numbers = x[:, : len(self.linear_relations_.mean_)]
            scores += self.linear_relations_.penalty(numbers)
        return scores

    def _weights(self) -> ScoreWeights:
        if self.classifier_.kernel_head_ is None:
            return ONE_CLASS
        return MANY_CLUSTERS if self.classifier_.member_weights.neighbours else SEVERAL_CLASSES

    def _forest_component(self, votes: Array) -> Array:
        """Return the entropy of the forest's votes, or with one class their share for noise."""
        if self.classifier_.kernel_head_ is None:
            return votes[:, 1]
        return -(votes * np.log(votes + MIN_VOTE_SHARE)).sum(axis=1)

    def _components(self, output: TableOutput) -> Array:
        classifier = self.classifier_
        components = [classifier.neighbours_.components(output.neighbours)]
        if classifier.linear_neighbours_ and output.linear_neighbours:
            components.append(classifier.linear_neighbours_.components(output.linear_neighbours))
        if output.kernel:
            components.append(_kernel_components(output.kernel))
        return np.hstack(components)

    def _leave_one_out_components(self) -> Array:
        classifier = self.classifier_
        searches = filter(None, [classifier.neighbours_, classifier.linear_neighbours_])
        components = [search.components(search.leave_one_out_) for search in searches]
        if classifier.kernel_head_:
            components.append(_kernel_components(classifier.kernel_head_.leave_one_out_))
        return np.hstack(components)


def _kernel_components(output: KernelOutput | LeaveOneOut) -> Array:
    distance = log_landmark_distance(output.squared_landmark_distance)
    return np.column_stack([distance, one_hot_distance(output.regression)])
