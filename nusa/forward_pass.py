"""Run the fitted encoder, classifier and detector, so that they share their work."""

from typing import Any, NamedTuple

import numpy as np

from nusa.calibration.calibrator import RawScores
from nusa.calibration.scores import CalibrationScores
from nusa.classifiers.base import Classification, Classifier
from nusa.detectors.auto.layer_term import Layers
from nusa.detectors.base import Detector
from nusa.detectors.classifier_based import ClassifierDetector, LogitScore
from nusa.detectors.encoder_layers import UsesEncoderLayers
from nusa.preprocessing.encoder import OUTPUT, Encoder
from nusa.support.arrays import Array
from nusa.support.errors import InputError


class ForwardPass(NamedTuple):
    """The detector's scores and the classifier's answer."""

    scores: Array
    classification: Classification | None
    without_layers: "ForwardPass | None" = None  # if the detector reads the encoder's layers

    def raw_scores(self, n_classes: int) -> RawScores:
        """Return the calibrator's input, in which no sample is out of range yet."""
        scores = np.asarray(self.scores, np.float64)
        if not np.isfinite(scores).all():
            raise InputError(f"Row {np.isfinite(scores).argmin() + 1} is too large to score.")
        predicted = np.zeros(len(scores), int) if n_classes == 1 else self._classified.predicted
        return RawScores(score=scores, predicted=predicted, guard_distance=np.zeros(len(scores)))

    def calibration_scores(self, n_classes: int) -> CalibrationScores:
        """Return the same with the encoder's layers, and without them."""
        return CalibrationScores(
            with_layers=self.raw_scores(n_classes),
            without_layers=(self.without_layers or self).raw_scores(n_classes),
        )

    def confidence(self, n_classes: int) -> Array:
        """Return the probability of each sample's predicted class."""
        return np.ones(len(self.scores)) if n_classes == 1 else self._classified.confidence

    @property
    def _classified(self) -> Classification:
        if self.classification is None:
            raise InputError("This pipeline has no classifier. Fit it with classifier='auto'.")
        return self.classification


class FittedParts(NamedTuple):
    """The fitted parts between the schema and the calibration."""

    encoder: Encoder
    classifier: Classifier[Any] | None
    detector: Detector

    def forward(
        self, x: Array, layers: Layers, external: Classification | None = None
    ) -> ForwardPass:
        """Return the detector's scores and the classifier's answer, encoding the samples once.

        `external` is the answer of a classifier outside these parts, which then takes its place.
        """
        detector = self.detector
        if not (isinstance(detector, UsesEncoderLayers) and detector.layer_terms):
            scores, classification = self._forward_output(x, external)
            return ForwardPass(scores=scores, classification=classification)
        features = self.encoder.encode(x, {OUTPUT})[OUTPUT]
        scores, own = detector.score_and_classify(features)
        added, revised = detector.read_layers(layers, own.logits)
        if external is None and self.classifier is not None and not self._shares_forward_pass():
            external = self.classifier.classify(features)
        return ForwardPass(
            scores=scores + added,
            classification=external or revised,
            without_layers=ForwardPass(scores=scores, classification=external or own),
        )

    def _forward_output(
        self, x: Array, external: Classification | None
    ) -> tuple[Array, Classification | None]:
        detector = self.detector
        name = detector.encoder_output
        if external is not None and isinstance(detector, LogitScore):
            return detector.score_logits(external.logits), external
        if external is not None or self.classifier is None:
            return detector.outlier_score(self.encoder.encode(x, {name})[name]), external
        if self._shares_forward_pass():
            assert isinstance(detector, ClassifierDetector)
            return detector.score_and_classify(self.encoder.encode(x, {name})[name])
        features = self.encoder.encode(x, {OUTPUT, name})
        return detector.outlier_score(features[name]), self.classifier.classify(features[OUTPUT])

    def _shares_forward_pass(self) -> bool:
        detector = self.detector
        return isinstance(detector, ClassifierDetector) and detector.classifier_ is self.classifier
