"""`nusa-auto` as part of an ONNX graph. Each function mirrors the method that it names."""

from collections.abc import Callable, Mapping
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from nusa.classifiers.table import neighbours
from nusa.classifiers.table.classifier import TableClassifier
from nusa.classifiers.table.features import TableFeatures
from nusa.classifiers.table.quantiles import QuantileBlend
from nusa.classifiers.table.trees import TreeEnsemble
from nusa.detectors.auto import outlier_examples, penalties
from nusa.detectors.auto.defects import Defects
from nusa.detectors.auto.early_layers import EarlyLayers
from nusa.detectors.auto.layer_term import LayerTerm
from nusa.detectors.auto.middle_layer import MiddleLayer
from nusa.detectors.auto.table import MIN_VOTE_SHARE, TableDetector
from nusa.detectors.auto.word_counts import WordCounts
from nusa.detectors.nusa_auto import NuSAAuto
from nusa.export import embedding, kernel, layer_terms
from nusa.export.estimators.trees import sum_of_trees
from nusa.export.graph import Value

# Each mirrors a term's `score`. `predicted` and the result have one column.
LAYER_TERMS: dict[type[LayerTerm], Callable[[Any, Mapping[str, Value], Value], Value]] = {
    MiddleLayer: layer_terms.middle_layer,
    WordCounts: layer_terms.word_counts,
    Defects: layer_terms.defects,
    EarlyLayers: layer_terms.early_layers,
}


class _DetectorValues(NamedTuple):
    score: Value
    outputs: Value  # the largest is at the predicted class
    points: Value  # these two are the detector's `Geometry`
    squared_landmark_distance: Value
    features: Value  # what the confirmed outliers' logistic regression reads


class _Views(NamedTuple):
    linear: Value
    blended: Value
    native: Value
    irrelevant: Value | None


class _Neighbourhood(NamedTuple):
    nearest: Value
    squared_distance: Value  # to the nearest landmark
    components: Value


def nusa_auto(detector: NuSAAuto, x: Value) -> tuple[Value, Value]:
    """Return the scores of encoded samples, and values whose largest is at the predicted class."""
    chosen = detector.chosen
    if isinstance(chosen, TableDetector):
        values = _table_detector(chosen, x)
    else:
        head = kernel.forward(chosen.classifier_, x)
        values = _DetectorValues(
            score=embedding.score(chosen, x, head),
            outputs=head.logits,
            points=head.points,
            squared_landmark_distance=head.squared_landmark_distance,
            features=head.points,
        )
    if detector.outlier_examples_ is None:
        return values.score, values.outputs
    return values.score + _outlier_penalty(detector.outlier_examples_, values), values.outputs


def read_layers(
    detector: NuSAAuto, layers: Mapping[str, Value], logits: Value
) -> tuple[Value, Value]:
    """Mirror `NuSAAuto.read_layers`: return what is added to the score, and the logits."""
    for term in detector.layer_terms:
        if isinstance(term, WordCounts):
            logits = layer_terms.word_logits(term, layers, logits)
    predicted = logits.zero_if_nan().argmax()
    added = [LAYER_TERMS[type(term)](term, layers, predicted) for term in detector.layer_terms]
    return reduce(add, added), logits


def _table_detector(detector: TableDetector, x: Value) -> _DetectorValues:
    """Mirror `TableClassifier.forward` and `TableDetector._score_output`."""
    classifier = detector.classifier_
    views = _views(classifier.features_, x)
    weighted = _search(classifier.neighbours_, views.blended * classifier.feature_weights_)
    votes = _tree_outputs(classifier.forest_, views.blended) / float(len(classifier.forest_.roots_))
    if classifier.kernel_head_ is None:
        assert classifier.linear_neighbours_ is not None
        linear = _search(classifier.linear_neighbours_, views.linear)
        components = [linear.components]
        forest_component = votes.columns([1])
        outputs = x.zero_column()
        points, squared_distance = views.linear, linear.squared_distance
    else:
        head = kernel.forward(classifier.kernel_head_, views.linear)
        components = [kernel.log_landmark_distance(head), kernel.one_hot_distance(head)]
        forest_component = -(votes * (votes + MIN_VOTE_SHARE).log()).sum()
        outputs = _summed_probabilities(classifier, views, head.logits, votes, weighted.nearest)
        points, squared_distance = head.points, head.squared_landmark_distance

    centred = x.graph.column_stack(weighted.components, *components) - detector.component_mean_
    score = centred @ detector.component_coef_[:, None] + forest_component * detector.forest_weight_
    if far := detector.far_samples_:
        score += _hinge(squared_distance.at_least(0.0), far)
    if (noise := detector.irrelevant_columns_) and views.irrelevant:
        statistic = (views.irrelevant * views.irrelevant).squared_length()
        score += _hinge(statistic, noise)
    if relations := detector.linear_relations_:
        numbers = x.column_range(0, len(relations.mean_))
        statistic = ((numbers - relations.mean_) @ relations.whitening_).squared_length()
        score += _hinge(statistic, relations)
    return _DetectorValues(
        score=score,
        outputs=outputs,
        points=points,
        squared_landmark_distance=squared_distance,
        features=views.blended,
    )


def _summed_probabilities(
    classifier: TableClassifier, views: _Views, kernel_logits: Value, votes: Value, nearest: Value
) -> Value:
    """Mirror `TableClassifier._mean_probabilities`, without its final division."""
    weights = classifier.member_weights
    total = _softmax(kernel_logits) * weights.kernel_head + votes * weights.forest
    if classifier.boosting_ is not None:
        total += _softmax(_tree_outputs(classifier.boosting_, views.native)) * weights.boosting
    classes = np.arange(len(classifier.forest_.baseline_))
    is_nearest = nearest.index_into(classifier.landmark_labels_).op("Equal", classes)
    return total + is_nearest.cast(np.float64) * weights.neighbours


def _softmax(logits: Value) -> Value:
    exponentials = (logits - logits.max()).exp()
    return exponentials / exponentials.sum()


def _views(features: TableFeatures, x: Value) -> _Views:
    """Mirror `TableFeatures.transform`."""
    extended = x
    native = []
    if n_codes := len(features.ranks_.offsets_):
        codes = x.columns(np.arange(-n_codes, 0)).cast(np.int64)
        encoding = features.target_encoding_
        shares = [
            (codes.columns([column]) + offset).op("Squeeze", [1]).index_into(encoding.table_)
            for column, offset in zip(encoding.columns_, encoding.offsets_, strict=True)
        ]
        extended = x.graph.column_stack(x.column_range(0, -n_codes), *shares)
        if len(features.native_codes_):
            ranks = (codes + features.ranks_.offsets_).index_into(features.ranks_.ranks_)
            native.append(ranks.columns(features.native_codes_).cast(np.float64))
    if len(features.native_features_):
        native.append(extended.columns(features.native_features_))

    linear = extended.columns(features.relevant_)
    blended = []
    if features.n_numeric:
        blended.append(_blend(features.quantiles_, linear.column_range(0, features.n_numeric)))
    if features.n_numeric < len(features.relevant_):
        blended.append(linear.column_range(features.n_numeric, len(features.relevant_)))
    irrelevant = None
    if len(features.irrelevant_):
        irrelevant = _blend(features.irrelevant_quantiles_, extended.columns(features.irrelevant_))
    return _Views(
        linear=linear,
        blended=x.graph.column_stack(*blended),
        native=x.graph.column_stack(*native),
        irrelevant=irrelevant,
    )


def _blend(quantiles: QuantileBlend, x: Value) -> Value:
    """Mirror `QuantileBlend.transform`."""
    z = (x - quantiles.mean_) / quantiles.std_
    progress = (z.op("Unsqueeze", [2]) - quantiles.knots_[:, :-1]) / np.diff(quantiles.knots_)
    steps = progress.at_least(0.0).op("Min", 1.0) * np.diff(quantiles.corrections_)
    return z + quantiles.corrections_[:, 0] + steps.op("ReduceSum", [2], keepdims=0)


def _search(search: neighbours.LandmarkNeighbours, x: Value) -> _Neighbourhood:
    """Mirror `LandmarkNeighbours.search` and `components`."""
    points = search.points_
    n_neighbours = search.n_neighbours
    # A sample that cannot be scored is NaN, which has no order.
    nearness = x.zero_if_nan().affine(points.T, -0.5 * (points**2).sum(axis=1))
    indices = nearness.largest_positions(n_neighbours)
    offsets = x.op("Unsqueeze", [1]) - indices.index_into(points)
    squared = (offsets * offsets).op("ReduceSum", [2], keepdims=0)
    residual = offsets.op("ReduceSum", [1], keepdims=0) / float(n_neighbours)

    offset = neighbours.DISTANCE_OFFSET * search.variance_
    radius = squared.sum() / float(n_neighbours) + neighbours.RADIUS_OFFSET * search.variance_
    components = x.graph.column_stack(
        (squared.columns([0]) + offset).log(),
        (residual.squared_length() + offset).log(),
        radius.log() - indices.index_into(search.log_radius_).sum() / float(n_neighbours),
    )
    return _Neighbourhood(
        nearest=indices.columns([0]), squared_distance=squared.columns([0]), components=components
    )


def _tree_outputs(ensemble: TreeEnsemble, x: Value) -> Value:
    """Return the forest's numbers of votes, or the boosted trees' logits to float32's precision."""
    return sum_of_trees(x, list(ensemble.trees()), len(ensemble.baseline_)) + ensemble.baseline_


def _hinge(statistic: Value, penalty: penalties.Penalty) -> Value:
    """Mirror `Penalty.penalty`."""
    excess = (statistic + penalties.LOG_OFFSET).log() - penalty.start_
    return (excess * penalty.slope_).at_least(0.0).op("Min", penalties.MAX_PENALTY)


def _outlier_penalty(examples: outlier_examples.OutlierExamples, values: _DetectorValues) -> Value:
    """Mirror `OutlierExamples.penalty`."""
    to_outliers = values.points.squared_distances(examples.points_).min().at_least(0.0)
    to_known = values.squared_landmark_distance
    log_ratio = ((to_known + examples.offset_) / (to_outliers + examples.offset_)).log()
    components = log_ratio.graph.column_stack(
        log_ratio, values.features @ examples.direction_[:, None]
    )
    z = (components - examples.mean_) @ examples.coef_[:, None]
    weight, start = examples.hinge_
    excess = (z - start) * outlier_examples.SOFTPLUS_BETA
    return excess.softplus() * weight
