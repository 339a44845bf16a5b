"""The Mahalanobis distance to the nearest class mean."""

from nusa.classifiers.nearest_mean import MahalanobisClassifier, NearestMeanOutput
from nusa.detectors.base import Savable
from nusa.detectors.classifier_based import ClassifierDetector
from nusa.support.arrays import Array
from nusa.support.config import Hyperparameters


class Mahalanobis(ClassifierDetector[MahalanobisClassifier], Savable):
    """The score is min over classes c of (x − μ_c)ᵀ Σ⁻¹ (x − μ_c), with one within-class Σ.

    As in most later comparisons, it reads one layer and does not perturb the input.

    Departure: where Σ is singular, a pseudo-inverse would ignore the directions in which the
    training samples never varied. Here a step in such a direction gives a large score.

    Parameters
    ----------
    unit_length : bool, default=False
        Scale each sample to length one first.
    """

    source = "Lee, Lee, Lee and Shin, 2018"
    stochastic = False
    fits_in_batches = True
    min_samples_per_feature_for_folds = 5  # the distances grow as n / (n − n_features)
    revision = 2

    class Parameters(Hyperparameters):
        """Whether samples are scaled to length one."""

        unit_length: bool = False

    def new_classifier(self) -> MahalanobisClassifier:
        """Return the classifier that measures the distances."""
        return MahalanobisClassifier(self.parameters.unit_length)

    def _score_output(self, x: Array, output: NearestMeanOutput) -> Array:
        return output.distance
