"""Base classes of the detectors that read a classifier's logits, activations or weights."""

from abc import abstractmethod
from collections.abc import Iterable
from copy import copy
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from nusa.classifiers.base import Classification, Classifier, LayeredClassifier
from nusa.classifiers.linear import LinearHead
from nusa.classifiers.network import NetworkHead
from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.base import BuiltInDetector, Savable, Size, require_room_for_copy
from nusa.support.arrays import Array
from nusa.support.errors import UnsuitableError
from nusa.support.optional import explain_missing_libraries

C = TypeVar("C", bound=Classifier[Any])


class ClassifierDetector(BuiltInDetector, Generic[C]):
    """A detector that scores a sample from a classifier's forward pass.

    One forward pass gives both the class and the score. A subclass implements `new_classifier` and
    `_score_output`, and `_fit` if the score needs more than the classifier.

    Attributes
    ----------
    classifier_ : Classifier
        The classifier that it reads. A model file stores it apart from the detector's own state.
    """

    classifier_: C

    @abstractmethod
    def new_classifier(self) -> C:
        """Return the unfitted classifier that the parameters describe."""

    @explain_missing_libraries()
    def fit(self, x: Any, y: Any = None, classifier: Any = None) -> Self:
        """Fit a new classifier, unless given one that is already fitted, and then the score.

        Parameters
        ----------
        x : array-like of shape (n_samples, n_features)
            Samples of the known classes.
        y : array-like of shape (n_samples,), optional
            Their labels. By default they are one class.
        classifier : nusa.classifiers.base.Classifier, optional
            A fitted classifier to read, such as `nusa.classifiers.linear.LinearHead(weight, bias)`.

        Returns
        -------
        self
        """
        x, y = self._validate_training_data(x, y)
        self.classifier_ = classifier or self._fit_new_classifier(x, y)
        self._fit(x, y)
        return self

    def predict(self, x: Any) -> Array:
        """Return the likeliest known class of each sample.

        Parameters
        ----------
        x : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        indices = self.classifier_output(x).predicted
        return indices if self.classes_ is None else self.classes_[indices]

    def classifier_output(self, x: Any) -> Classification:
        """Return the classifier's class indices and logits.

        :meta private:
        """
        samples = self._validate_samples(x)
        return self.classifier_.classify(samples)

    def score_and_classify(self, x: Any) -> tuple[Array, Classification]:
        """Return the outlier scores and the classifier's answer, from one forward pass.

        :meta private:
        """
        return self._score_and_classify(self._validate_samples(x))

    @abstractmethod
    def _score_output(self, x: Array, output: Any) -> Array:
        """Return the scores of a batch, given the result of the classifier's `forward` on it."""

    def _fit_new_classifier(self, x: Array, y: Array) -> C:
        return self.new_classifier().fit(x, y)

    def _fit(self, x: Array, y: Array) -> None:
        """Fit whatever the score needs besides the classifier."""

    def _score(self, x: Array) -> Array:
        scores, _ = self._score_and_classify(x)
        return scores

    def _score_and_classify(self, x: Array) -> tuple[Array, Classification]:
        classifier = self.classifier_
        scores = []
        classifications = []
        for rows in classifier.batches(len(x)):
            output = classifier.forward(x[rows])
            scores.append(self._score_output(x[rows], output))
            classifications.append(output.without_intermediates())
        return np.concatenate(scores), Classification.concatenate(classifications)


class NetworkDetector(ClassifierDetector[LayeredClassifier]):
    """A detector that reads the paper's network. Those with equal hyperparameters can share one."""

    Parameters: ClassVar[type[NetworkHyperparameters]] = NetworkHyperparameters
    comparable_across_folds = False
    compiled = True  # which trainer the network uses; see `NetworkHead`

    def new_classifier(self) -> NetworkHead:
        """Return the untrained network.

        :meta private:
        """
        return NetworkHead(self.parameters.for_training(), self.seed, self.compiled)

    def reference(self) -> Self:
        """Return a copy whose network is trained with autograd.

        :meta private:
        """
        reference = copy(self)
        reference.compiled = False
        return reference

    def check_size(self, size: Size) -> None:
        """Refuse a single class, on which cross-entropy has nothing to learn.

        :meta private:
        """
        if size.classes == 1:
            raise UnsuitableError("Its network needs two or more known classes, not one class.")

    def _fit_new_classifier(self, x: Array, y: Array) -> LayeredClassifier:
        require_room_for_copy(*x.shape)
        return super()._fit_new_classifier(x.astype(np.float64, copy=False), y)


class UsesBackboneLayer(BuiltInDetector):
    """A detector that reads the backbone's last layer, if that has exactly the known classes."""

    @abstractmethod
    def fit_with_layer(self, x: Array, y: Array, layer: LinearHead) -> Self:
        """Fit as `fit` does, with the backbone's last layer at hand."""


class UsesConfirmedOutliers(UsesBackboneLayer):
    """A detector that learns from confirmed outliers beside the classes, if there are any."""

    @abstractmethod
    def fit_with_outliers(
        self, x: Any, y: Any, outliers: Array | None, layer: LinearHead | None
    ) -> Self:
        """Fit, with any confirmed outliers, and with the backbone's last layer if there is one."""

    def fit_with_layer(self, x: Array, y: Array, layer: LinearHead) -> Self:
        """Fit, with the backbone's last layer at hand."""
        return self.fit_with_outliers(x, y, outliers=None, layer=layer)


class LastLayerDetector(NetworkDetector, UsesBackboneLayer):
    """A detector that needs only a last layer, so that the backbone's can replace the network."""

    fits_in_batches = True  # with the backbone's layer. The network trains on a float64 copy.

    def fit_with_layer(self, x: Array, y: Array, layer: LinearHead) -> Self:
        """Fit with the backbone's last layer as the classifier.

        :meta private:
        """
        return self.fit(x, y, classifier=layer)


class LogitScore(LastLayerDetector):
    """A function of the logits alone, so that a user's classifier can replace the network."""

    classifier_: Any
    depends_on_softmax_only: ClassVar[bool] = False  # so that log-probabilities serve as logits

    @abstractmethod
    def score_logits(self, logits: Array) -> Array:
        """Return the score of each row of logits."""

    def _score_output(self, x: Array, output: Classification) -> Array:
        return self.score_logits(output.logits)


class NullSpaceDetector(NetworkDetector, Savable):
    """A detector that reads the null spaces of the network's layers."""

    classifier_: NetworkHead

    def null_space_dimensions(self, size: Size) -> tuple[int, int]:
        """Return the dimension of each layer's null space, for a training set of this size."""
        n_hidden = self.parameters.width(size.classes)
        return max(size.columns - n_hidden, 0), max(n_hidden - size.classes, 0)

    def describe_null_spaces(self, name: str, sizes: Iterable[Size]) -> str:
        """Return a sentence with the range of those dimensions over several training sets."""
        by_layer = zip(*map(self.null_space_dimensions, sizes), strict=True)
        first, second = (_format_range(min(layer), max(layer)) for layer in by_layer)
        return f"Null-space dimensions of {name}: {first} in layer 1, {second} in layer 2."


def _format_range(low: int, high: int) -> str:
    return str(low) if low == high else f"{low} to {high}"
