"""The NuSA ratio (Eq. 4), the score that is made from it, and the wrapper for a torch model."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.special import expit
from torch import nn

from nusa import InputError, WithNuSA, make_detector, row_space_ratio
from support import blobs


@pytest.mark.parametrize("shape", [(32, 64), (5, 32), (1, 2)])
@pytest.mark.parametrize("has_dependent_rows", [False, True])
def test_the_ratio_agrees_with_scipy_null_space(shape, has_dependent_rows):
    rng = np.random.default_rng(0)
    weight = rng.normal(size=shape)
    x = rng.normal(size=(7, weight.shape[1]))
    if has_dependent_rows:
        weight[-1] = 2 * weight[0]
    null_fraction = ((x @ null_space(weight)) ** 2).sum(axis=1) / (x**2).sum(axis=1)
    ratio = row_space_ratio(torch.tensor(weight), torch.tensor(x))
    assert_allclose(ratio, np.sqrt(1 - null_fraction))


def test_the_gradient_of_the_ratio_agrees_with_finite_differences():
    torch.manual_seed(0)
    weight = torch.randn(3, 6, dtype=torch.float64, requires_grad=True)
    x = torch.randn(4, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(row_space_ratio, (weight, x))


def test_a_layer_without_a_null_space_has_ratio_one():
    assert row_space_ratio(torch.randn(6, 6), torch.randn(2, 6)).tolist() == [1, 1]


def test_a_zero_input_has_ratio_zero_and_a_finite_gradient():
    weight = torch.randn(2, 5, requires_grad=True)
    x = torch.zeros(1, 5, requires_grad=True)
    ratio = row_space_ratio(weight, x)
    ratio.sum().backward()
    assert ratio.item() == 0
    assert weight.grad.isfinite().all()
    assert x.grad.isfinite().all()


def mean_known_score(method, **parameters):
    data = blobs()
    detector = make_detector(method, hidden=8, min_steps=200, **parameters)
    return detector.fit(data["train_x"], data["train_y"]).outlier_score(data["test_x"]).mean()


def test_the_nusa_term_lowers_the_scores_of_known_samples():
    assert mean_known_score("nusa") < mean_known_score("plain") - 0.1


def test_the_sign_as_printed_raises_the_scores_of_known_samples():
    assert mean_known_score("nusa", sign="printed") > mean_known_score("plain") + 0.1


def test_nusa_with_strength_zero_is_the_plain_network():
    assert mean_known_score("nusa", strength=0) == mean_known_score("plain")


def test_the_score_is_the_number_of_layers_minus_their_ratios():
    def ratio(w, x):
        projection = w.T @ np.linalg.inv(w @ w.T) @ w  # Eq. 5
        return np.linalg.norm(x @ projection, axis=1) / np.linalg.norm(x, axis=1)

    data = blobs()
    detector = make_detector("nusa", hidden=8, min_steps=0).fit(data["train_x"], data["train_y"])
    weights = detector.classifier_.weights_
    x = data["test_x"]
    hidden = expit(x @ weights.w1.T + weights.b1)
    assert_allclose(detector.outlier_score(x), 2 - ratio(weights.w1, x) - ratio(weights.w2, hidden))


@pytest.fixture
def model():
    """A model in training mode, of whose two linear layers only `model[3]` has a null space."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv1d(1, 2, 3), nn.Flatten(), nn.Dropout(0.5), nn.Linear(12, 4), nn.Linear(4, 9)
    )


def ratio_without_dropout(model, x):
    return row_space_ratio(model[3].weight, model[:2](x)).detach()


def test_the_wrapper_scores_the_layers_with_a_null_space_in_evaluation_mode(model):
    x = torch.randn(5, 1, 8)
    scores = WithNuSA(model).outlier_score(x)
    torch.testing.assert_close(scores, 1 - ratio_without_dropout(model, x))
    assert model.training


def test_the_wrapper_returns_the_nusa_term(model):
    x = torch.randn(5, 1, 8)
    _, term = WithNuSA(model).eval()(x)
    assert term.item() == pytest.approx(-0.1 * ratio_without_dropout(model, x).mean().item())


def test_the_nusa_term_trains_the_layers_before_a_linear_one(model):
    _, term = WithNuSA(model)(torch.randn(5, 1, 8))
    term.backward()
    assert model[0].weight.grad.abs().sum() > 0


def test_the_wrapper_refuses_a_model_without_a_null_space():
    with pytest.raises(InputError, match="fewer outputs"):
        WithNuSA(nn.Linear(3, 3))(torch.randn(2, 3))
