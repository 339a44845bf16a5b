"""`LogitDetector`: the base class of a post-hoc score on a classifier's last layer."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import logsumexp

from nusa.classifiers.base import LayeredOutput
from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.classifier_based import LastLayerDetector
from nusa.support.arrays import Array, class_means, float64_batches
from nusa.support.errors import InputError, UnsuitableError


class LogitDetector(LastLayerDetector):
    """Base class of a score that reads a classifier's features, logits and last layer.

    1. Write `score(features, logits)`. A higher score is more outlying.
    2. If the score needs statistics of the training samples, compute them in `setup`.
    3. Name the class as a method: `--methods ./mine.py:MyScore`.

    The last layer is the backbone's if the feature file has it, with exactly the known classes.
    Otherwise a small network is trained on the features, and its hidden layer takes their place.
    The column `head` of metrics.csv says which it was.

    Parameters
    ----------
    seed : int, default=0
        The source of all of the detector's randomness, kept as `self.seed`.
    **parameters
        Values for the fields of the class's `Parameters`, kept as `self.parameters`. To add a
        field, subclass `LogitDetector.Parameters`, which has those of the small network.

    Attributes
    ----------
    weight : ndarray of shape (n_classes, n_features)
        The last layer's weight: logits = features @ weight.T + bias.
    bias : ndarray of shape (n_classes,)
        Its bias.

    Examples
    --------
    >>> import numpy as np
    >>> import nusa
    >>> class NormalizedMaxLogit(nusa.LogitDetector):
    ...     class Parameters(nusa.LogitDetector.Parameters):
    ...         power: float = 1.0
    ...
    ...     tuning_grid = {"power": (0.5, 1.0, 2.0)}
    ...
    ...     def setup(self, features, labels):
    ...         self.mean = features.mean(axis=0)
    ...
    ...     def score(self, features, logits):
    ...         distance = np.linalg.norm(features - self.mean, axis=1)
    ...         return -logits.max(axis=1) / distance**self.parameters.power
    >>> x, y = np.array([[2.0, 0.0], [0.0, 2.0]]), np.array([0, 1])
    >>> detector = NormalizedMaxLogit().fit(x, y)
    >>> detector.predict(x), detector.outlier_score(x).shape
    (array([0, 1]), (2,))
    """

    weight: Array
    bias: Array
    parameters: Any = NetworkHyperparameters()  # for a subclass whose `__init__` skips ours

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Refuse a subclass whose own `fit` would leave it without a last layer."""
        super().__init_subclass__(**kwargs)
        if "fit" in vars(cls):
            raise InputError(
                f"{cls.__name__} is a LogitDetector, whose fit finds the last layer. "
                "Rename your fit to setup(self, features, labels), which is called after it."
            )

    def setup(self, features: Array, labels: Array) -> None:
        """Learn from the training samples. `weight` and `bias` are set. By default it does nothing.

        Parameters
        ----------
        features : ndarray of shape (n_samples, n_features)
            The last layer's input, read-only. It is float64, except that very large features keep
            the type that they are stored in. `training_batches` reads those in little memory.
        labels : ndarray of shape (n_samples,)
            The classes, as rows of `weight`.
        """

    @abstractmethod
    def score(self, features: Array, logits: Array) -> Array:
        """Return a finite score for each sample of a batch. A higher score is more outlying.

        A sample's score must not depend on the others in the batch.

        Parameters
        ----------
        features : ndarray of shape (n_samples, n_features)
            The last layer's input, as float64.
        logits : ndarray of shape (n_samples, n_classes)
            Its output.

        Returns
        -------
        ndarray of shape (n_samples,)
        """

    def training_batches(
        self, features: Array, labels: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the training samples with their logits, a batch at a time, for use in `setup`.

        Parameters
        ----------
        features, labels : ndarray
            As `setup` gets them.

        Returns
        -------
        iterator of (features, logits, labels)
            The features and logits are float64.
        """
        for rows, batch in float64_batches(features, values_per_row=len(self.bias)):
            yield batch, self._logits(batch), labels[rows]

    def _logits(self, features: Array) -> Array:
        return features @ self.weight.T + self.bias

    def _energy(self, features: Array) -> Array:
        """Return −log Σ exp(logits), for the logits that these features give."""
        return -logsumexp(self._logits(features), axis=1)

    def _means_of_correct(self, features: Array, labels: Array) -> tuple[Array, Array]:
        """Return each class's mean over its correctly classified samples, and a mask of those.

        A class without any such sample is represented by all of its samples.
        """
        n_classes = len(self.bias)
        if labels.max() + 1 != n_classes:
            raise UnsuitableError(f"It needs samples of all {n_classes:,} classes of the layer.")
        batches = self.training_batches(features, labels)
        is_used = np.concatenate([logits.argmax(axis=1) == y for _, logits, y in batches])
        is_used |= ~np.isin(labels, labels[is_used])
        # The other samples form an extra class, so that none has to be copied.
        means = class_means(features, np.where(is_used, labels, n_classes))
        return means[:n_classes], is_used

    def _fit(self, x: Array, y: Array) -> None:
        # Other methods share the layer and the samples, and must not see changes to them.
        weight, bias = self.classifier_.last_layer()
        self.weight = weight.copy()
        self.bias = bias.copy()
        features = self.classifier_.hidden(x).view()
        features.flags.writeable = False
        self.setup(features, y.copy())

    def _score_output(self, x: Array, output: LayeredOutput) -> Array:
        features = output.hidden.astype(np.float64)
        scores = np.asarray(self.score(features, output.logits.copy()), np.float64)
        if scores.shape != (len(x),):
            raise InputError(
                f"{type(self).__name__}.score must return one number for each sample. For "
                f"{len(x):,} samples it returned the shape {scores.shape}."
            )
        return scores
