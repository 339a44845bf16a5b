"""The recipe of `nusa-auto` for embeddings."""

from nusa.classifiers.kernel import KernelOutput
from nusa.detectors.auto.outlier_examples import Geometry
from nusa.detectors.nusa_kernel import NuSAKernel
from nusa.support.arrays import Array


class EmbeddingRecipe(NuSAKernel):
    """`nusa-kernel`, with the distances that confirmed outliers are compared by."""

    def geometry(self, x: Array, output: KernelOutput) -> Geometry:
        """Return where the samples of a forward pass lie, for comparing them with outliers."""
        return Geometry(self.classifier_.space_.transform(x), output.squared_landmark_distance)

    def leave_one_out_geometry(self, x: Array) -> Geometry:
        """Return the same for some of the training samples `x`, as if they were new."""
        leave_one_out = self.classifier_.leave_one_out_
        return Geometry(
            points=self.classifier_.space_.transform(x[leave_one_out.indices]),
            squared_landmark_distance=leave_one_out.squared_landmark_distance,
        )
