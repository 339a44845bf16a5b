"""PyOD's principal component detector."""

from pydantic import PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.support.config import Hyperparameters


class PCA(Adapter):
    """PyOD's principal component score, which is not a reconstruction error.

    Source: Shyu, Chen, Sarinnapakorn and Chang (2003), as PyOD computes it. With z the
    standardized sample, vⱼ the unit eigenvectors and wⱼ their shares of the variance::

        score(x) = Σⱼ ‖z − vⱼ‖ / wⱼ

    PyOD thus measures distances to the eigenvectors as points, where the paper projects on them.

    Parameters
    ----------
    n_components : int or None, default=None
        The number of leading eigenvectors. None means all.
    """

    source = "Shyu, Chen, Sarinnapakorn and Chang, 2003 (PyOD)"
    pyod_class = "pca.PCA"

    class Parameters(Hyperparameters):
        """The parameters of `PCA`."""

        n_components: PositiveInt | None = None
