"""The cosine distance to the nearest class mean."""

from nusa.classifiers.nearest_mean import CosineMeanClassifier, NearestMeanOutput
from nusa.detectors.base import Savable
from nusa.detectors.classifier_based import ClassifierDetector
from nusa.support.arrays import Array
from nusa.support.config import Hyperparameters


class CosineMean(ClassifierDetector[CosineMeanClassifier], Savable):
    """The score is 1 − max over classes c of cos(x, μ_c).

    Parameters
    ----------
    centre : bool, default=False
        Measure the angles from the mean of the training samples, not from zero.
    """

    source = "Nearest class mean, by cosine"
    stochastic = False
    fits_in_batches = True

    class Parameters(Hyperparameters):
        """Where the angles are measured from."""

        centre: bool = False

    def new_classifier(self) -> CosineMeanClassifier:
        """Return the classifier that measures the cosines."""
        return CosineMeanClassifier(self.parameters.centre)

    def _score_output(self, x: Array, output: NearestMeanOutput) -> Array:
        return output.distance
