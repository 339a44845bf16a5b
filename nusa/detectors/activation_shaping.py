"""Two scores that reshape each sample's activations by its largest ones: ASH and SCALE."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array

PERCENTILES = (0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
DECIMALS_OF_COUNT = 6  # so that 30 × 0.95 is rounded as 28.5, not as 28.499999999999996


class ASH(LogitDetector):
    """Activation shaping: the energy after all but the k largest of the features h are pruned.

    With g the pruned features, the shaped features s are:

    - ASH-B: Σ h / k in place of each of the k largest values, and 0 elsewhere;
    - ASH-S: g exp(Σ h / Σ g);
    - ASH-P: g.

    Then::

        score(x) = −log Σ exp(W s + b)

    Parameters
    ----------
    percentile : float, default=0.9
        The share of each sample's activations that are pruned.
    variant : {"b", "s", "p"}, default="b"
        ASH-B, which OpenOOD takes, ASH-S or ASH-P.
    """

    source = "Djurisic et al., 2023"
    tuning_grid: ClassVar = {"percentile": PERCENTILES}

    class Parameters(NetworkHyperparameters):
        """The parameters of `ASH`."""

        percentile: float = Field(default=0.9, gt=0, lt=1)
        variant: Literal["b", "s", "p"] = "b"

    def score(self, features: Array, logits: Array) -> Array:
        """Return the energy of the shaped features."""
        is_kept = _is_among_largest(features, self.parameters.percentile)
        if self.parameters.variant == "b":
            shaped = is_kept * (features.sum(axis=1) / is_kept.sum(axis=1))[:, None]
        elif self.parameters.variant == "s":
            shaped = is_kept * features * _scale_factors(features, is_kept)
        else:
            shaped = is_kept * features
        return self._energy(shaped)


class Scale(LogitDetector):
    """SCALE: the energy after the features h are rescaled as in ASH-S, but not pruned.

    With g equal to h with its smallest values set to zero::

        score(x) = −log Σ exp(W h exp(Σ h / Σ g) + b)

    Parameters
    ----------
    percentile : float, default=0.85
        The share of each sample's activations that are zero in g.
    """

    source = "Xu, Chen, Franchi and Yao, 2024"
    tuning_grid: ClassVar = {"percentile": PERCENTILES}

    class Parameters(NetworkHyperparameters):
        """The parameters of `Scale`."""

        percentile: float = Field(default=0.85, gt=0, lt=1)

    def score(self, features: Array, logits: Array) -> Array:
        """Return the energy of the rescaled features."""
        is_kept = _is_among_largest(features, self.parameters.percentile)
        return self._energy(features * _scale_factors(features, is_kept))


def _is_among_largest(features: Array, percentile: float) -> Array:
    """Return a mask of each sample's values above its percentile. It keeps at least one."""
    n_features = features.shape[1]
    n_pruned = min(round(round(n_features * percentile, DECIMALS_OF_COUNT)), n_features - 1)
    largest = np.argpartition(features, n_pruned, axis=1)[:, n_pruned:]
    is_kept = np.zeros(features.shape, bool)
    np.put_along_axis(is_kept, largest, True, axis=1)
    return is_kept


def _scale_factors(features: Array, is_kept: Array) -> Array:
    """Return exp(Σ h / Σ g) as a column. It is 1 where Σ g is 0."""
    total = features.sum(axis=1, keepdims=True)
    kept = features.sum(axis=1, keepdims=True, where=is_kept)
    return np.exp(np.divide(total, kept, out=np.zeros_like(total), where=kept != 0))
