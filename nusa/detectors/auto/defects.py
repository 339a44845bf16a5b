"""The score term for a small defect in a photo: the null spaces of its patches and its colours."""

from typing import Self

import numpy as np

from nusa.detectors.auto.layer_term import Layers, LayerTerm, TermSamples
from nusa.preprocessing.patches import COLOURS, GRID, N_CHANNELS, N_PATCHES, PATCHES
from nusa.support.arrays import Array, batch_slices, class_means, softplus, subsample_evenly
from nusa.support.disclosure import Disclosure
from nusa.support.moments import n_axes_explaining, principal_axes

WEIGHT = 6.0  # twice the standard deviation of the score that the term is added to
COLOUR_SLOPE = 2.0
N_WORST = 3  # about 1% of the patches
EXPLAINED_VARIANCE = 0.95  # of the tokens. The directions beyond it are their null space.
# A matrix that takes 70% of its brightness off a colour.
DIMMING = np.eye(N_CHANNELS) - 0.7 / N_CHANNELS
MAX_COLOUR_AXES = 32
PHOTOS_PER_COLOUR_AXIS = 4
N_COLOUR_FOLDS = 5
MAX_PHOTOS = 400  # that the null spaces and the scale of the scores are estimated from
# Added to the squared lengths of the tokens and of the colours, so that rounding is no defect.
OFFSETS = np.array([1e-4, 1e-5])
MIN_STD = 0.1  # of a photo's log scores, for training photos that are all but identical


class Defects(LayerTerm):
    """Adds WEIGHT · (z(tokens) + softplus(COLOUR_SLOPE · z(colours))) to the score.

    Both start from the difference between a photo and the mean photo of its predicted class.

    - Tokens: the null space is what the principal components of single patches leave, and each
      patch is projected by itself. That finds a scratch or a stain.
    - Colours: the null space is what the principal components of whole photos leave, each as the
      mean colours of its patches. That finds what is wrong only in its place, such as a fill level.
      Brightness counts for less than hue, since it changes with the light.

    z is the standardized log of the mean of the `N_WORST` largest squared lengths that the patches
    have in that null space.

    Attributes
    ----------
    token_means_, colour_means_ : ndarray of shape (n_classes, width)
        Each class's mean of the two layers.
    null_basis_ : ndarray of shape (token width, n_null_directions)
    colour_axes_ : ndarray of shape (n_axes, width)
        The principal components, which span all but the colours' null space.
    mean_, std_ : ndarray of shape (2,)
        What the two log scores are standardized by.
    """

    is_optional = False
    stored_attributes = (
        "token_means_",
        "colour_means_",
        "null_basis_",
        "colour_axes_",
        "mean_",
        "std_",
    )
    disclosure = Disclosure(
        "summaries",
        f"Each class's mean photo, as {GRID} × {GRID} colours and patch tokens, and the main "
        "directions in which those vary.",
    )

    token_means_: Array
    colour_means_: Array
    null_basis_: Array
    colour_axes_: Array
    mean_: Array
    std_: Array

    @staticmethod
    def applies_to(samples: TermSamples) -> bool:
        """Return whether the photos were read for defects."""
        return {PATCHES, COLOURS} <= samples.layers.keys()

    def fit(self, samples: TermSamples) -> Self:
        """Find the mean photos and the two null spaces, and the scale of their scores."""
        self.widths_ = {name: samples.layers[name].shape[1] for name in (PATCHES, COLOURS)}
        self.token_means_ = class_means(samples.layers[PATCHES], samples.y).astype(np.float16)
        self.colour_means_ = class_means(samples.layers[COLOURS], samples.y).astype(np.float32)

        y = subsample_evenly(samples.y, MAX_PHOTOS)
        tokens = subsample_evenly(samples.layers[PATCHES], MAX_PHOTOS)
        colours = self._colour_offsets(subsample_evenly(samples.layers[COLOURS], MAX_PHOTOS), y)
        token_lengths = self._fit_tokens(tokens, y)
        self.colour_axes_ = _colour_axes(colours).astype(np.float32)
        scores = _photo_scores(_with_offsets(token_lengths, _held_out_colour_lengths(colours)))
        self.mean_ = scores.mean(axis=0)
        self.std_ = np.maximum(scores.std(axis=0), MIN_STD)
        return self

    def score(self, layers: Layers, predicted: Array) -> Array:
        """Return the term of each sample of a batch, given its predicted class index."""
        z = (_photo_scores(self._squared_lengths(layers, predicted)) - self.mean_) / self.std_
        return WEIGHT * (z[:, 0] + softplus(COLOUR_SLOPE * z[:, 1]))

    def patch_scores(self, layers: Layers, predicted: Array) -> Array:
        """Return each patch's larger z, with shape (n_samples, GRID, GRID).

        At 0, a patch is as unusual as the worst few of an average training photo.
        """
        scores = np.empty((len(predicted), N_PATCHES))
        for rows in batch_slices(len(predicted), self.widths_[PATCHES]):
            batch = {name: np.asarray(layers[name][rows], np.float64) for name in self.widths_}
            log_lengths = np.log(self._squared_lengths(batch, predicted[rows]))
            scores[rows] = ((log_lengths - self.mean_) / self.std_).max(axis=2)
        return scores.reshape(-1, GRID, GRID)

    def _fit_tokens(self, tokens: Array, y: Array) -> Array:
        """Find the tokens' null space, and return each patch's squared length in it."""
        batches = batch_slices(len(y), tokens.shape[1])

        def offsets(rows: slice) -> Array:
            return self._token_offsets(tokens[rows].astype(np.float32), y[rows])

        scatters = np.stack([batch.T @ batch for batch in map(offsets, batches)])
        variances, axes = principal_axes(scatters.sum(axis=0, dtype=np.float64))
        n_explaining = n_axes_explaining(variances, EXPLAINED_VARIANCE)
        self.null_basis_ = axes[:, min(n_explaining, len(axes) - 1) :].astype(np.float32)
        return np.concatenate([_by_patch(offsets(rows) @ self.null_basis_) for rows in batches])

    def _token_offsets(self, tokens: Array, classes: Array) -> Array:
        """Return a row for each patch: its token, less its class's mean at that position."""
        return (tokens - self.token_means_[classes]).reshape(len(tokens) * N_PATCHES, -1)

    def _colour_offsets(self, colours: Array, classes: Array) -> Array:
        """Return a row for each photo: its colours, less its class's mean, and dimmed."""
        offsets = colours - self.colour_means_[classes]
        return (offsets.reshape(-1, N_CHANNELS) @ DIMMING).reshape(offsets.shape)

    def _squared_lengths(self, layers: Layers, classes: Array) -> Array:
        """Return the patches' squared lengths in the null spaces: (n_samples, N_PATCHES, 2)."""
        tokens = self._token_offsets(layers[PATCHES], classes) @ self.null_basis_
        colours = self._colour_offsets(layers[COLOURS], classes)
        return _with_offsets(_by_patch(tokens), _colour_lengths(colours, self.colour_axes_))


def _by_patch(values: Array) -> Array:
    """Return the squared length of rows that are patches, with a row for each photo."""
    return (values**2).sum(axis=1).reshape(-1, N_PATCHES)


def _with_offsets(token_lengths: Array, colour_lengths: Array) -> Array:
    return np.stack([token_lengths, colour_lengths], axis=2) + OFFSETS


def _photo_scores(squared_lengths: Array) -> Array:
    return np.log(np.sort(squared_lengths, axis=1)[:, -N_WORST:].mean(axis=1))


def _colour_axes(colours: Array) -> Array:
    """Return the principal components of centred photos, as rows."""
    n_axes = np.clip(len(colours) // PHOTOS_PER_COLOUR_AXIS, 1, MAX_COLOUR_AXES)
    return np.linalg.svd(colours, full_matrices=False).Vh[:n_axes]


def _colour_lengths(colours: Array, axes: Array) -> Array:
    unexplained = colours - colours @ axes.T @ axes
    return _by_patch(unexplained.reshape(len(colours) * N_PATCHES, -1))


def _held_out_colour_lengths(colours: Array) -> Array:
    """Return each photo's lengths from the axes of other photos. Its own would fit it too well.

    The folds are consecutive, since neighbouring files are often of one part.
    """
    folds = np.arange(len(colours)) * N_COLOUR_FOLDS // len(colours)
    return np.concatenate(
        [
            _colour_lengths(colours[folds == fold], _colour_axes(colours[folds != fold]))
            for fold in np.unique(folds)
        ]
    )
