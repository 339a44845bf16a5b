"""NuSA in a kernel's feature space, where a layer always has a null space."""

from nusa.arrays import Array
from nusa.detectors.base import Size, require_rows
from nusa.detectors.on_head import HeadReader
from nusa.heads.kernel import KernelHead, KernelRecipe


class NuSAKernel(HeadReader[KernelHead]):
    """z(log of the null-space share) + z(squared distance of the outputs to a one-hot vector).

    Each z standardises by the training rows' leave-one-out values.
    """

    source = "This project, after NuSA"
    Parameters = KernelRecipe

    def new_head(self) -> KernelHead:
        return KernelHead(self.parameters, self.seed)

    def check_size(self, size: Size) -> None:
        require_rows(size, size.classes)

    def _score(self, x: Array) -> Array:
        return self.head.signs(x).sum(1)
