"""The Gaussian kernel, and its Nyström feature map."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from nusa.support.arrays import Array
from nusa.support.distances import squared_distances

KERNEL_NOISE = 0.03  # a Gaussian process's noise variance, which regularizes the feature map
MAX_SQUARED_DISTANCE = 60.0  # exp(−60) is as good as 0, and far smaller numbers slow the CPU down
BLOCK_WIDTH = 128


def gaussian_kernel_in_place(squared: Array) -> Array:
    """Overwrite squared distances d² with exp(−d²), and return them."""
    squared.clip(0, MAX_SQUARED_DISTANCE, out=squared)
    np.negative(squared, out=squared)
    return np.exp(squared, out=squared)


class NystroemMap:
    """φ(x) = L⁻¹ k(x): a Nyström feature map, regularized as in a Gaussian process.

    k(x) is the kernel between a sample and the landmarks, K is the landmarks' own kernel matrix,
    and LLᵀ = K + KERNEL_NOISE · I is a Cholesky factorization.

    In the kernel's feature space every sample has length 1. Without the noise, φ(x) would be its
    projection onto the span of the landmarks, as in `sklearn.kernel_approximation.Nystroem`. The
    noise shrinks that projection, most along the directions that the landmarks barely span. So even
    a landmark has a small share outside the span.

    Parameters
    ----------
    landmarks : ndarray of shape (n_landmarks, n_features)
        The basis points.
    """

    def __init__(self, landmarks: Array) -> None:
        self.landmarks = landmarks

    def transform(self, kernel: Array) -> Array:
        """Return φ(x) for each row k(x) of `kernel`. That is `kernel` times L⁻ᵀ."""
        return np.hstack(list(self._transform_by_block(kernel)))

    def matrix(self) -> Array:
        """Return L⁻ᵀ as a whole."""
        n_landmarks = len(self.landmarks)
        padded = [
            np.pad(block, [(0, n_landmarks - len(block)), (0, 0)]) for block in self.column_blocks
        ]
        return np.hstack(padded)

    def null_space_share(self, kernel: Array) -> Array:
        """Return 1 − ‖φ(x)‖², the share of each sample that lies outside the landmarks' span."""
        by_block = [np.einsum("ij,ij->i", part, part) for part in self._transform_by_block(kernel)]
        return 1 - np.sum(by_block, axis=0)

    def _transform_by_block(self, kernel: Array) -> Iterator[Array]:
        for block in self.column_blocks:
            yield kernel[:, : len(block)] @ block

    @cached_property
    def column_blocks(self) -> list[Array]:
        """L⁻ᵀ in blocks of columns, each without the zeros below the diagonal.

        Leaving the zeros out halves the work of `transform`. The matrix is computed on first use,
        not stored, since it is far larger than the landmarks. SciPy's triangular solver is avoided
        because importing it takes longer than predicting a sample. The factorization goes block by
        block, so that the landmarks' whole kernel matrix is never in memory.
        """
        blocks: list[Array] = []
        for start in range(0, len(self.landmarks), BLOCK_WIDTH):
            so_far = self.landmarks[: start + BLOCK_WIDTH]
            kernel = gaussian_kernel_in_place(squared_distances(so_far[start:], so_far))
            own_kernel = kernel[:, start:]
            np.fill_diagonal(own_kernel, 1 + KERNEL_NOISE)
            # Lᵀ grows from A to [[A, B], [0, C]], whose inverse is [[A⁻¹, −A⁻¹ B C⁻¹], [0, C⁻¹]].
            # B is A⁻ᵀ times the kernel with the earlier landmarks, and CᵀC is what BᵀB leaves.
            columns = np.eye(len(so_far), len(kernel), k=-start)
            for block in blocks:
                rows_of_b = block.T @ kernel[:, : len(block)].T
                own_kernel -= rows_of_b.T @ rows_of_b
                columns[: len(block)] -= block @ rows_of_b
            blocks.append(columns @ np.linalg.inv(np.linalg.cholesky(own_kernel).T))
        return blocks
