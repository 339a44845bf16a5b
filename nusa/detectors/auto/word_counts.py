"""The say of a long text's words in its class and its score."""

from typing import Any, Self

import numpy as np

from nusa.classifiers.temperature import fit_inverse_temperature
from nusa.detectors.auto.layer_term import Layers, LayerTerm, TermSamples
from nusa.preprocessing.text_encoder import WORDS_LAYER
from nusa.support.arrays import Array, normalize_rows
from nusa.support.disclosure import Disclosure

WEIGHT = 15.0
RIDGE_PENALTY = 0.5
MIN_TEXTS_PER_BUCKET = 2
N_FOLDS = 5


class WordCounts(LayerTerm):
    """Blends the kernel head's outputs with a ridge regression on the TF-IDF of hashed tokens.

    An embedding averages a long text's telling words away, and the more so in a language that the
    encoder does not know. The two weights of the blend are the non-negative least-squares fit of
    held-out outputs to the one-hot labels, so words that tell nothing get no say. The score
    falls by WEIGHT times the words' part of the blend, at the predicted class.

    Attributes
    ----------
    idf_ : ndarray of shape (n_buckets,)
        The inverse document frequencies. Zero for a bucket that hardly any text has.
    coef_, intercept_ : ndarray of shape (n_buckets, n_classes) and (n_classes,)
        The ridge regression, times its weight in the blend.
    head_weight_ : ndarray of shape (1,)
        The factor on the kernel head's logits.
    inverse_temperature_ : ndarray of shape (1,)
        Turns the blend into logits.
    """

    stored_attributes = ("idf_", "coef_", "intercept_", "head_weight_", "inverse_temperature_")
    disclosure = Disclosure(
        "summaries",
        "For buckets of hashed tokens, how many texts have one and for which class it speaks. "
        "There is no word list, but whoever guesses a word can look its buckets up.",
    )

    idf_: Array
    coef_: Array
    intercept_: Array
    head_weight_: Array
    inverse_temperature_: Array

    @staticmethod
    def applies_to(samples: TermSamples) -> bool:
        """Return whether the samples have a text encoder's word counts, and several classes."""
        return samples.kind == "text" and WORDS_LAYER in samples.layers and bool(samples.y.any())

    def fit(self, samples: TermSamples) -> Self:
        """Fit the ridge regression, and its blend with the kernel head."""
        from scipy import optimize, sparse  # slow to import, and not needed to predict
        from sklearn.preprocessing import normalize

        counts = sparse.csr_array(samples.layers[WORDS_LAYER])
        n_texts, n_buckets = counts.shape
        frequencies = np.bincount(counts.indices, minlength=n_buckets)
        self.widths_ = {WORDS_LAYER: n_buckets}
        self.idf_ = 1 + np.log((1 + n_texts) / (1 + frequencies))
        self.idf_[frequencies < MIN_TEXTS_PER_BUCKET] = 0
        tfidf = normalize(counts @ sparse.diags_array(self.idf_))
        one_hot = np.eye(samples.y.max() + 1)[samples.y]

        head = samples.head.leave_one_out_
        held_out = np.stack([head.regression, _out_of_fold(tfidf, one_hot, head.indices)], axis=-1)
        weights, _ = optimize.nnls(held_out.reshape(-1, 2), one_hot[head.indices].ravel())
        if not weights.any():  # neither tells the classes apart
            weights = np.array([1.0, 0.0])
        self.inverse_temperature_ = fit_inverse_temperature(
            held_out @ weights, one_hot[head.indices]
        )
        head_weight, words_weight = weights
        ridge = _fit_ridge(tfidf, one_hot)
        self.coef_ = words_weight * ridge.coef_.T
        self.intercept_ = words_weight * ridge.intercept_
        self.head_weight_ = head_weight / samples.head.inverse_temperature_
        return self

    def revise_logits(self, layers: Layers, logits: Array) -> Array:
        """Return the blend's logits for a batch, given those of the kernel head."""
        return self.inverse_temperature_ * (self.head_weight_ * logits + self._outputs(layers))

    def score(self, layers: Layers, predicted: Array) -> Array:
        """Return the term of each sample of a batch, given its predicted class index."""
        return -WEIGHT * self._outputs(layers)[np.arange(len(predicted)), predicted]

    def _outputs(self, layers: Layers) -> Array:
        return normalize_rows(layers[WORDS_LAYER] * self.idf_) @ self.coef_ + self.intercept_


def _fit_ridge(tfidf: Any, one_hot: Array) -> Any:
    from sklearn.linear_model import Ridge

    return Ridge(RIDGE_PENALTY, solver="sparse_cg").fit(tfidf, one_hot)


def _out_of_fold(tfidf: Any, one_hot: Array, indices: Array) -> Array:
    """Return the outputs for some texts, in random order, each from a fit that did not see it."""
    outputs = []
    for fold in np.array_split(indices, min(N_FOLDS, len(indices))):
        others = np.setdiff1d(np.arange(len(one_hot)), fold)
        outputs.append(_fit_ridge(tfidf[others], one_hot[others]).predict(tfidf[fold]))
    return np.concatenate(outputs)
