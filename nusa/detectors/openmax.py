"""OpenMax."""

import numpy as np
from pydantic import PositiveInt
from scipy.special import expit, logsumexp, softmax

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array

TAIL_START = 10_000  # libMR, the authors' library, shifts each tail to start here
SHAPE_RANGE = (1e-3, 1e12)  # of a Weibull distribution. Equal values have the largest shape.
MAX_LOG_POWER = 50  # at which 1 − exp(−power) is long since 1


class OpenMax(LogitDetector):
    """The probability of an added unknown class.

    1. For each class, take the logits of its correctly classified training samples. Fit a Weibull
       distribution, with the CDF Fₖ, to their largest distances from their mean mₖ.
    2. Of a sample's logits l, rank the α largest from r = 0. Each gives up the amount
       lₖ Fₖ(‖l − mₖ‖) (α − r) / α.
    3. These amounts add up to the unknown class's logit. Its softmax probability is the score.

    Departure: as in OpenOOD, the distance is Euclidean, without the paper's cosine term.

    Parameters
    ----------
    tailsize : int, default=20
        The number of distances that each Weibull distribution is fitted to.
    alpha : int, default=3
        α, the number of logits that are revised. It is at most the number of classes.
    """

    source = "Bendale and Boult, 2016"
    revision = 2

    class Parameters(NetworkHyperparameters):
        """The parameters of `OpenMax`."""

        tailsize: PositiveInt = 20
        alpha: PositiveInt = 3

    def setup(self, features: Array, labels: Array) -> None:
        """Find each class's mean logits and Weibull distribution."""
        means, is_used = self._means_of_correct(features, labels)
        self.mean_logits_ = self._logits(means)
        batches = self.training_batches(features, labels)
        distances = np.concatenate([self._distances(logits, y) for _, logits, y in batches])
        tails = [
            np.sort(distances[is_used & (labels == label)])[-self.parameters.tailsize :]
            for label in range(len(means))
        ]
        self.shifts_ = np.array([TAIL_START - tail[0] for tail in tails])
        fits = [fit_weibull(tail + shift) for tail, shift in zip(tails, self.shifts_, strict=True)]
        self.shapes_, self.scales_ = np.transpose(fits)

    def score(self, features: Array, logits: Array) -> Array:
        """Return the unknown class's probability."""
        alpha = min(self.parameters.alpha, logits.shape[1])
        rows = np.arange(len(logits))
        by_rank = np.argsort(-logits, axis=1)
        given_up = np.zeros_like(logits)
        for rank in range(alpha):
            classes = by_rank[:, rank]
            share = self._cdf(self._distances(logits, classes), classes) * (alpha - rank) / alpha
            given_up[rows, classes] = share * logits[rows, classes]
        return expit(given_up.sum(axis=1) - logsumexp(logits - given_up, axis=1))

    def _distances(self, logits: Array, classes: Array) -> Array:
        return np.linalg.norm(logits - self.mean_logits_[classes], axis=1)

    def _cdf(self, distances: Array, classes: Array) -> Array:
        """Return 1 − exp(−(shifted distance / scale) ^ shape), without overflow."""
        ratios = (distances + self.shifts_[classes]) / self.scales_[classes]
        log_powers = self.shapes_[classes] * np.log(ratios.clip(min=np.finfo(np.float64).tiny))
        return -np.expm1(-np.exp(log_powers.clip(max=MAX_LOG_POWER)))


def fit_weibull(values: Array) -> tuple[float, float]:
    """Return the maximum-likelihood shape and scale of a Weibull distribution.

    A general optimizer stops early at the shapes of thousands that a shifted tail has. So this
    solves the likelihood equation of the shape k: Σ xᵏ log x / Σ xᵏ − mean(log x) − 1 / k = 0.
    """
    from scipy.optimize import brentq  # slow to import

    logs = np.log(values / values.max())

    def equation(shape: float) -> float:
        return softmax(shape * logs) @ logs - logs.mean() - 1 / shape

    lowest, highest = SHAPE_RANGE
    shape = brentq(equation, lowest, highest) if equation(highest) > 0 else highest
    return shape, values.max() * np.exp(shape * logs).mean() ** (1 / shape)
