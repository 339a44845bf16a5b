"""The terms of `nusa-auto` that read a text encoder's layers, on made-up layers."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Ridge

from nusa.classifiers.kernel import KernelHead, KernelHyperparameters
from nusa.detectors.auto import middle_layer, word_counts
from nusa.detectors.auto.layer_term import TermSamples
from nusa.detectors.auto.middle_layer import MiddleLayer
from nusa.detectors.auto.word_counts import WordCounts

Y = np.arange(240) % 3
NOISE = np.random.default_rng(0).normal(size=(len(Y), 6))


def samples(x, y=Y, **layers):
    parameters = KernelHyperparameters(unit_length=False)
    head = KernelHead(parameters, seed=0).fit(x, y)
    return TermSamples(x, layers, y, "text", head, None, parameters, seed=0)


def in_own_subspace(y, seed):
    """Return points of which each class fills 5 of 60 dimensions."""
    points = np.random.default_rng(seed).normal(size=(len(y), 60))
    return points * (np.arange(60) // 5 == y[:, None])


def counts(telling):
    rng = np.random.default_rng(1)
    frequencies = rng.poisson(0.5, (len(Y), 50)).astype(float)
    frequencies[np.arange(len(Y)), Y] += telling
    return frequencies


def test_the_middle_term_weighs_the_null_space_shares_of_the_predicted_class_and_its_rival():
    term = MiddleLayer().fit(samples(NOISE, middle=in_own_subspace(Y, seed=0)))
    new = {"middle": in_own_subspace(Y, seed=1)}
    # The shares are near 0 for the true class, and near 1 for the others.
    assert np.median(term.score(new, Y)) == pytest.approx(-middle_layer.RIVAL_WEIGHT, rel=0.1)
    assert np.median(term.score(new, (Y + 1) % 3)) == pytest.approx(
        middle_layer.OWN_WEIGHT, rel=0.1
    )


def test_the_directions_of_a_small_class_do_not_span_its_texts():
    y = np.arange(12) % 3
    middle = np.random.default_rng(0).normal(size=(12, 60))
    term = MiddleLayer().fit(samples(NOISE[:12], y, middle=middle))
    points = (middle[y == 0] - term.mean_).T
    residuals = points - term.bases_[:, 0] @ np.linalg.lstsq(term.bases_[:, 0], points)[0]
    assert (np.linalg.norm(residuals, axis=0) > 0.1 * np.linalg.norm(points, axis=0)).all()


def test_the_middle_term_is_the_same_if_the_fast_svd_does_not_converge(monkeypatch):
    def fail(*arguments, **options):
        raise np.linalg.LinAlgError

    given = samples(NOISE[:30], Y[:30], middle=in_own_subspace(Y[:30], seed=0))
    expected = MiddleLayer().fit(given).score(given.layers, given.y)
    monkeypatch.setattr(np.linalg, "svd", fail)
    np.testing.assert_allclose(MiddleLayer().fit(given).score(given.layers, given.y), expected)


@pytest.mark.parametrize(("cls", "name"), [(MiddleLayer, "middle"), (WordCounts, "words")])
@pytest.mark.parametrize("value", [0, 1])
def test_texts_that_are_all_the_same_add_a_constant(cls, name, value):
    layers = {name: np.full((len(Y), 8), float(value))}
    term = cls().fit(samples(NOISE, **layers))
    assert np.ptp(term.score(layers, Y)) < 1e-6
    assert np.isfinite(term.revise_logits(layers, NOISE[:, :3])).all()


def test_the_words_vote_as_a_ridge_regression_on_tfidf_does():
    words = counts(telling=3)
    term = WordCounts().fit(samples(NOISE, words=words))
    tfidf = TfidfTransformer().fit_transform(words).toarray()
    expected = Ridge(word_counts.RIDGE_PENALTY).fit(tfidf, np.eye(3)[Y]).predict(tfidf)
    found = term.revise_logits({"words": words}, np.zeros((len(Y), 3)))
    np.testing.assert_allclose(found / found.std(), expected / expected.std(), atol=0.01)


def test_words_that_tell_nothing_leave_the_classes_to_the_kernel_head():
    given = samples(NOISE + 2 * np.eye(6)[Y], words=counts(telling=0))
    own = given.head.classify(given.x)
    revised = WordCounts().fit(given).revise_logits(given.layers, own.logits)
    assert (revised.argmax(axis=1) == own.predicted).mean() > 0.97


def test_a_text_without_the_words_of_its_class_gets_a_higher_score():
    term = WordCounts().fit(samples(NOISE, words=counts(telling=3)))
    with_words, without = (term.score({"words": counts(telling)}, Y) for telling in (3, 0))
    assert (without > with_words).all()


def test_a_word_of_a_single_text_leaves_no_trace():
    words = np.column_stack([counts(telling=3), np.arange(len(Y)) == 7])
    term = WordCounts().fit(samples(NOISE, words=words))
    assert term.idf_[-1] == 0
    assert not term.coef_[-1].any()
