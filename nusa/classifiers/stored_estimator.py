"""A user's estimator as a model file holds it: an ONNX graph, which onnxruntime runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from nusa.classifiers.base import Classification, Classifier
from nusa.preprocessing.onnx_graph import ONLY_FATAL_MESSAGES
from nusa.support.arrays import Array, batch_slices
from nusa.support.disclosure import Disclosure
from nusa.support.optional import import_optional

INPUT = "x"
CLASS_INDEX = "class_index"
PROBABILITIES = "probabilities"
MIN_VALUES_PER_SAMPLE = 1024  # one-hot features and kernels are wider than the graph's input


@dataclass(frozen=True)
class EstimatorOutput(Classification):
    """An estimator's answer. Its class need not be the likeliest, as with `SVC`'s probabilities."""

    @classmethod
    def of(cls, predicted: Array, probabilities: Array) -> Self:
        """Return the answer with these class indices and probabilities, which may be NaN."""
        with np.errstate(divide="ignore"):  # a probability of 0 is a logit of −∞
            return cls(predicted=predicted, logits=np.log(probabilities))

    @property
    def confidence(self) -> Array:
        """The probability of the predicted class."""
        return np.exp(self.logits[np.arange(len(self.predicted)), self.predicted])


class StoredEstimator(Classifier[EstimatorOutput]):
    """Classifies the schema's matrix by running a graph. `store_estimator` makes one.

    Attributes
    ----------
    graph_ : ndarray of uint8
        The bytes of an ONNX model, from `INPUT` to `CLASS_INDEX` and `PROBABILITIES`.
    """

    stored_attributes = ("graph_",)
    disclosure = Disclosure(
        "unknown",
        "All that your estimator keeps. Nearest neighbours and support vector machines keep "
        "training samples, and trees keep thresholds between their values.",
    )
    graph_: Array

    def fit(self, x: Array, y: Array) -> Self:
        """Refuse: a graph can only predict."""
        raise NotImplementedError("A stored estimator cannot be fitted again.")

    def forward(self, x: Array) -> EstimatorOutput:
        """Return the graph's classes and probabilities."""
        inputs = {INPUT: np.asarray(x, np.float64)}
        return EstimatorOutput.of(*self._session.run([CLASS_INDEX, PROBABILITIES], inputs))

    def classify(self, x: Array) -> EstimatorOutput:
        """Return the classes and probabilities of any number of samples."""
        batches = batch_slices(len(x), max(x.shape[1], MIN_VALUES_PER_SAMPLE))
        joined = Classification.concatenate([self.forward(x[rows]) for rows in batches])
        return EstimatorOutput(predicted=joined.predicted, logits=joined.logits)

    @cached_property
    def _session(self) -> Any:
        return open_session(self.graph_.tobytes())

    def __getstate__(self) -> dict[str, Array]:
        """Leave out the session, which cannot be copied or pickled."""
        return {"graph_": self.graph_}


def open_session(model: bytes) -> Any:
    """Return an onnxruntime session for the bytes of an ONNX model."""
    runtime = import_optional("onnxruntime", "estimator", "A model with your own estimator")
    options = runtime.SessionOptions()
    options.log_severity_level = ONLY_FATAL_MESSAGES
    # Threads that spin between batches would take the cores from the detector.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
