"""Distance to the k-th nearest neighbour."""

from pydantic import PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Detector, Savable, Size, require_samples
from nusa.support.arrays import Array, is_large
from nusa.support.config import Hyperparameters
from nusa.support.disclosure import Disclosure
from nusa.support.neighbours import nearest


class KNN(Savable):
    """The Euclidean distance to the k-th nearest training sample.

    Source: Ramaswamy, Rastogi and Shim (2000). The scores are those of PyOD. With xₖ the k-th
    nearest training sample::

        score(x) = ‖x − xₖ‖

    Parameters
    ----------
    n_neighbors : int, default=5
        k.

    Attributes
    ----------
    train_samples_ : array of shape (n_samples, n_features)
        The training samples. Very large ones are not copied.
    """

    source = "Ramaswamy, Rastogi and Shim, 2000 (as PyOD)"
    stochastic = False
    fits_in_batches = True
    stored_attributes = ("train_samples_",)
    disclosure = Disclosure("samples", "The training samples, as encoded features.")

    class Parameters(Hyperparameters):
        """The parameters of `KNN`."""

        n_neighbors: PositiveInt = 5

    def check_size(self, size: Size) -> None:
        """Require more samples than neighbours, as PyOD does."""
        require_samples(size, self.parameters.n_neighbors)

    def _fit(self, x: Array, y: Array) -> None:
        self.train_samples_ = x if is_large(x) else x.copy()

    def _score(self, x: Array) -> Array:
        distances, _ = nearest(x, self.train_samples_, self.parameters.n_neighbors)
        return distances[:, -1]

    def reference(self) -> Detector:
        """Return an unfitted detector that computes the same scores with PyOD."""
        return _ReferenceKNN(**self.parameters.model_dump())


class _ReferenceKNN(Adapter):
    """PyOD's KNN."""

    pyod_class = "knn.KNN"
    Parameters = KNN.Parameters
