"""PyOD's principal component detector."""

from pydantic import PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.support.config import Hyperparameters


class PCA(Adapter):
    """The weighted sum of distances to the eigenvectors' tips; not reconstruction error."""

    source = "Shyu, Chen, Sarinnapakorn and Chang, 2003 (PyOD)"
    path = "pca.PCA"

    class Parameters(Hyperparameters):
        n_components: PositiveInt | None = None
