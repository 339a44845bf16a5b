import numpy as np
import pytest
import torch
from scipy.linalg import null_space
from torch import nn

from nusa import InputError, WithNuSA, make_detector, row_space_ratio
from support import blobs


@pytest.mark.parametrize("shape", [(32, 64), (5, 32), (1, 2)])
@pytest.mark.parametrize("dependent", [False, True])
def test_ratio_is_what_scipys_null_space_leaves(shape, dependent):
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=shape), rng.normal(size=(7, shape[1]))
    if dependent:
        w[-1] = 2 * w[0]
    expected = np.sqrt(1 - ((x @ null_space(w)) ** 2).sum(1) / (x**2).sum(1))
    np.testing.assert_allclose(row_space_ratio(torch.tensor(w), torch.tensor(x)), expected)


def test_gradients_pass_through_the_projection():
    torch.manual_seed(0)
    w, x = (torch.randn(n, 6, dtype=torch.float64, requires_grad=True) for n in (3, 4))
    assert torch.autograd.gradcheck(row_space_ratio, (w, x))


def test_a_layer_without_a_null_space_has_ratio_one():
    assert row_space_ratio(torch.randn(6, 6), torch.randn(2, 6)).tolist() == [1, 1]


def test_a_zero_input_has_ratio_zero_and_a_finite_gradient():
    w, x = torch.randn(2, 5, requires_grad=True), torch.zeros(1, 5, requires_grad=True)
    ratio = row_space_ratio(w, x)
    ratio.sum().backward()
    assert ratio.item() == 0
    assert w.grad.isfinite().all()
    assert x.grad.isfinite().all()


def test_training_raises_the_ratio_and_the_printed_sign_lowers_it():
    data = blobs()

    def mean_score(method, **extra):
        detector = make_detector(method, hidden=8, min_steps=200, **extra)
        return detector.fit(data["train_x"], data["train_y"]).outlier_score(data["test_x"]).mean()

    plain = mean_score("plain")
    assert mean_score("nusa") < plain - 0.1
    assert mean_score("nusa", sign="printed") > plain + 0.1
    assert mean_score("nusa", strength=0) == plain


def test_the_score_is_layers_minus_the_ratios():
    data = blobs()
    net = make_detector("nusa", hidden=8, min_steps=0).fit(data["train_x"], data["train_y"])
    x = data["test_x"]
    weights = net.head.weights
    hidden = 1 / (1 + np.exp(-x @ weights.w1.T - weights.b1))
    ratios = [
        np.linalg.norm(a @ w.T @ np.linalg.inv(w @ w.T) @ w, axis=1) / np.linalg.norm(a, axis=1)
        for w, a in ((weights.w1, x), (weights.w2, hidden))
    ]
    np.testing.assert_allclose(net.outlier_score(x), 2 - sum(ratios))


def test_the_wrapper_scores_linear_layers_and_trains_what_lies_before_them():
    torch.manual_seed(0)
    layers = nn.Conv1d(1, 2, 3), nn.Flatten(), nn.Dropout(0.5), nn.Linear(12, 4), nn.Linear(4, 9)
    model, x = nn.Sequential(*layers), torch.randn(5, 1, 8)
    net = WithNuSA(model)
    expected = 1 - row_space_ratio(model[3].weight, model[:2](x))
    torch.testing.assert_close(net.outlier_score(x), expected.detach())
    assert model.training
    net(x)[1].backward()
    assert model[0].weight.grad.abs().sum() > 0
    assert net.eval()(x)[1].item() == pytest.approx(-0.1 * (1 - expected).mean().item())


def test_the_wrapper_refuses_a_model_without_a_null_space():
    with pytest.raises(InputError, match="fewer outputs"):
        WithNuSA(nn.Linear(3, 3))(torch.randn(2, 3))
