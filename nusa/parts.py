"""Fit the pipeline's encoder, classifier and detector."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from nusa.classifiers.base import Classifier
from nusa.classifiers.estimator import EstimatorClassifier
from nusa.classifiers.kernel import KernelHead, KernelHyperparameters
from nusa.classifiers.linear import LinearHead
from nusa.detectors.auto.layer_term import Layers
from nusa.detectors.base import Classifies, Detector, LearnsFromOutliers, UsesFeatureSchema
from nusa.detectors.classifier_based import (
    ClassifierDetector,
    LogitScore,
    UsesBackboneLayer,
    UsesConfirmedOutliers,
)
from nusa.detectors.encoder_layers import UsesEncoderLayers
from nusa.detectors.registry import make_detector, method_name
from nusa.forward_pass import FittedParts
from nusa.io.options import Scale
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.preprocessing.encoder import OUTPUT, Encoder, TransformerEncoder
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.config import Hyperparameters
from nusa.support.errors import InputError, UnsuitableError

AUTO = "auto"
EXTERNAL = "external"


@dataclass(frozen=True)
class PartFitter:
    """Fits copies of the unfitted parts. `OpenSetPipeline` documents the fields."""

    encoder: Any
    classifier: Any
    detector: Detector | str
    scale: Scale
    backbone_layer: LinearHead | None
    schema: Schema
    n_classes: int

    def fit(self, x: Array, y: Array, layers: Layers, outlier_x: Array | None) -> FittedParts:
        """Fit on the schema's matrix, with labels from 0, and on any examples of outliers."""
        encoder = copy_of(self.encoder, auto=lambda: ColumnEncoder(self.scale))
        if not isinstance(encoder, Encoder):
            encoder = TransformerEncoder(encoder)
        encoder.fit(x, y, self.schema)
        detector = self._new_detector()
        if isinstance(detector, UsesFeatureSchema):
            is_embedding = self.scale == "embedding" or self.schema.text_column is not None
            detector.use_feature_schema(encoder.feature_schema(x, is_embedding))
        in_batches = detector.fits_in_batches and self.classifier in (AUTO, EXTERNAL, None)
        features = encoder.encode_for_fitting(x, {OUTPUT, detector.encoder_output}, in_batches)

        users_classifier = self._fit_users_classifier(features[OUTPUT], y, detector)
        name = detector.encoder_output
        outliers = None if outlier_x is None else encoder.encode(outlier_x, {name})[name]
        with _naming_the_method(method_name(detector)):
            self._fit_detector(detector, features[name], y, outliers, users_classifier)
            if isinstance(detector, UsesEncoderLayers):
                kind = self.schema.kind
                detector.fit_layers(features[name], y, layers, kind, self.backbone_layer)
        with _naming_the_method("The kernel head"):
            classifier = users_classifier or self._default_classifier(features[OUTPUT], y, detector)
        return FittedParts(encoder=encoder, classifier=classifier, detector=detector)

    def _new_detector(self) -> Detector:
        given = self.detector
        detector = make_detector(given) if isinstance(given, str) else deepcopy(given)
        if isinstance(parameters := getattr(detector, "parameters", None), Hyperparameters):
            detector.parameters = parameters.resolved(self.n_classes, self.scale == "embedding")
        return detector

    def _fit_users_classifier(
        self, features: Array, y: Array, detector: Detector
    ) -> Classifier[Any] | None:
        if self.classifier in (AUTO, EXTERNAL, None):
            return None
        classifier = deepcopy(self.classifier)
        if not isinstance(classifier, Classifier):
            classifier = wrap_estimator(classifier, detector)
        with _naming_the_method(type(self.classifier).__name__):
            return classifier.fit(features, y)

    def _fit_detector(
        self,
        detector: Detector,
        features: Array,
        y: Array,
        outliers: Array | None,
        users_classifier: Classifier[Any] | None,
    ) -> None:
        if isinstance(detector, UsesConfirmedOutliers):
            detector.fit_with_outliers(features, y, outliers, self.backbone_layer)
        elif isinstance(detector, LearnsFromOutliers):
            if outliers is None:
                raise InputError(f"{method_name(detector)} needs examples of outliers to fit.")
            is_outlier = np.repeat([0, 1], [len(features), len(outliers)])
            detector.fit(np.concatenate([features, outliers]), is_outlier)
        elif isinstance(detector, LogitScore) and self.classifier == EXTERNAL:
            return  # it will be handed the logits, and has nothing to learn
        elif isinstance(detector, LogitScore) and isinstance(users_classifier, EstimatorClassifier):
            detector.fit(features, y, classifier=users_classifier)
        elif self.backbone_layer is not None and isinstance(detector, UsesBackboneLayer):
            detector.fit_with_layer(features, y, self.backbone_layer)
        else:
            detector.fit(features, y)

    def _default_classifier(
        self, features: Array, y: Array, detector: Detector
    ) -> Classifier[Any] | None:
        """Return the fitted detector's own classifier, or else fit the kernel head if wanted."""
        if self.classifier == EXTERNAL:
            return None
        if isinstance(detector, ClassifierDetector):
            return detector.classifier_
        if isinstance(detector, Classifies):
            return EstimatorClassifier(detector)
        if self.classifier is None or self.n_classes == 1:
            return None
        defaults = KernelHyperparameters().resolved(self.n_classes, self.scale == "embedding")
        return KernelHead(defaults, detector.seed).fit(features, y)


def wrap_estimator(estimator: Any, detector: Detector) -> EstimatorClassifier:
    """Return a scikit-learn classifier as a `Classifier` whose logits suit the detector."""
    if not isinstance(detector, LogitScore):
        return EstimatorClassifier(estimator)
    # Log-probabilities are logits less a constant for each sample, which only a softmax ignores.
    source = "predict_proba" if detector.depends_on_softmax_only else "decision_function"
    if not hasattr(estimator, source):
        raise InputError(
            f"{method_name(detector)} scores a sample by the classifier's {source}, which "
            f"{type(estimator).__name__} lacks. Choose another method or classifier."
        )
    return EstimatorClassifier(estimator, use_decision_function=source == "decision_function")


def copy_of(part: Any, auto: Any) -> Any:
    """Return a copy of a part, or `auto()` if the part is "auto"."""
    return auto() if isinstance(part, str) and part == AUTO else deepcopy(part)


@contextmanager
def _naming_the_method(name: str) -> Iterator[None]:
    try:
        yield
    except UnsuitableError as error:
        raise UnsuitableError(f"{name} does not suit this data. {error}") from error
