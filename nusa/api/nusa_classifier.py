"""`NuSAClassifier`: the paper's method as a scikit-learn classifier."""

from typing import Literal

import numpy as np

from nusa.api.base_classifier import BaseOpenSetClassifier, MethodSettings


class NuSAClassifier(BaseOpenSetClassifier):
    """The network and the outlier score of the NuSA paper, as a scikit-learn classifier.

    The network has one sigmoid hidden layer. It is trained to keep known samples out of its layers'
    null spaces, and a sample's share in those null spaces is its outlier score.

    Parameters
    ----------
    hidden : int, "auto" or "classes", default="auto"
        The number of hidden units. "auto" is 32, or twice the number of classes if that is more.
    strength : float, default=0.1
        The weight λ of the NuSA term in the loss.
    learning_rate : float, default=0.01
        Adam's learning rate.
    batch_size : int, default=25
        The number of samples in each step.
    epochs : int, default=10
        The least number of passes over the samples.
    min_steps : int, default=2000
        The least number of steps, so that small data gets more epochs.
    standardize : bool, default=True
        Standardize the columns. Large inputs would saturate the sigmoid.
    random_state : int, RandomState or None, default=0
        Decides the initial weights and the order of the batches.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The known classes.
    pipeline_ : OpenSetPipeline
        The fitted parts.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from nusa import NuSAClassifier
    >>> x, y = load_digits(return_X_y=True)
    >>> classifier = NuSAClassifier().fit(x[:1200], y[:1200]).calibrate(x[1200:])
    >>> classifier.predict_open([x[0], 100 * x[0]], outlier=-1).tolist()
    [0, -1]
    """

    def __init__(
        self,
        *,
        hidden: int | Literal["auto", "classes"] = "auto",
        strength: float = 0.1,
        learning_rate: float = 0.01,
        batch_size: int = 25,
        epochs: int = 10,
        min_steps: int = 2000,
        standardize: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.hidden = hidden
        self.strength = strength
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.epochs = epochs
        self.min_steps = min_steps
        self.standardize = standardize
        self.random_state = random_state

    def _settings(self) -> MethodSettings:
        parameters = self.get_params()
        del parameters["random_state"]
        scale = "standard" if parameters.pop("standardize") else "none"
        return MethodSettings(method="nusa", parameters=parameters, scale=scale)
