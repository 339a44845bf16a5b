"""Temperature scaling (Guo and others, 2017): turn a classifier's outputs into logits."""

import numpy as np

from nusa.support.arrays import Array

CANDIDATE_INVERSE_TEMPERATURES = np.geomspace(0.5, 500, 60)


def fit_inverse_temperature(outputs: Array, one_hot: Array) -> Array:
    """Return the β, as an array of one, at which softmax(β · outputs) has the least log loss.

    As in Platt scaling the labels are smoothed, by 1 / (n_samples + 2). Otherwise samples that
    are all classified correctly would drive every probability to 0 or 1.
    """
    from scipy.special import log_softmax  # slow to import, and not needed to predict

    n_samples, n_classes = one_hot.shape
    smoothing = 1 / (n_samples + 2)
    targets = (1 - smoothing) * one_hot + smoothing / n_classes
    log_likelihoods = [
        (targets * log_softmax(candidate * outputs, axis=1)).sum()
        for candidate in CANDIDATE_INVERSE_TEMPERATURES
    ]
    return CANDIDATE_INVERSE_TEMPERATURES[[np.argmax(log_likelihoods)]]
