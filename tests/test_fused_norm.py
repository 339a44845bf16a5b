"""The compiled batch normalization and ReLU against torch's layers in float64."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from nusa.preprocessing.wideresnet import WideResNet
from nusa_experiments.extraction.fused_norm import fused_normalize_and_rectify

HALF_A_LAST_BIT = 2**-8  # of a bfloat16, relative to its value


@pytest.fixture
def norm():
    torch.manual_seed(0)
    layer = nn.BatchNorm2d(6)
    nn.init.normal_(layer.weight)
    nn.init.normal_(layer.bias)
    return layer


def activations(layout=torch.channels_last):
    x = torch.randn(9, 6, 4, 5) * torch.logspace(-1, 1, 6)[:, None, None] + 1
    return x.bfloat16().contiguous(memory_format=layout)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_the_output_gradients_and_statistics_are_torchs_up_to_one_rounding(norm, layout):
    x = activations(layout).requires_grad_()
    d_y = activations(layout)
    exact_norm = deepcopy(norm).double()
    exact_x = x.detach().double().requires_grad_()
    exact_y = exact_norm(exact_x).relu()
    exact_y.backward(d_y.double())

    y = fused_normalize_and_rectify(norm, x)
    y.backward(d_y)

    rounded = {"rtol": HALF_A_LAST_BIT, "atol": 1e-4, "check_dtype": False}
    torch.testing.assert_close(y, exact_y, **rounded)
    torch.testing.assert_close(x.grad, exact_x.grad, **rounded)
    in_float32 = {"rtol": 1e-4, "atol": 1e-5, "check_dtype": False}
    torch.testing.assert_close(norm.weight.grad, exact_norm.weight.grad, **in_float32)
    torch.testing.assert_close(norm.bias.grad, exact_norm.bias.grad, **in_float32)
    torch.testing.assert_close(norm.state_dict(), exact_norm.state_dict(), **in_float32)


@pytest.mark.parametrize("mean", [20, 100, -100])
def test_the_variance_is_right_where_the_mean_is_far_from_zero(norm, mean):
    x = (torch.randn(128, 6, 32, 4) + mean).bfloat16()
    norm.momentum = 1.0
    fused_normalize_and_rectify(norm, x)
    exact = x.double().var(dim=(0, 2, 3))
    torch.testing.assert_close(norm.running_var.double(), exact, rtol=1e-4, atol=0)


def test_a_constant_channel_gives_its_bias(norm):
    y = fused_normalize_and_rectify(norm, torch.full((9, 6, 4, 5), 3.3).bfloat16())
    torch.testing.assert_close(y[0, :, 0, 0], norm.bias.relu().bfloat16())


def test_a_nan_is_not_hidden(norm):
    x = activations()
    x[0, 2, 0, 0] = torch.nan
    has_nan = fused_normalize_and_rectify(norm, x).isnan().any(dim=(0, 2, 3))
    assert has_nan.tolist() == [False, False, True, False, False, False]


def test_in_evaluation_the_network_is_exactly_the_usual_one():
    torch.manual_seed(0)
    usual = WideResNet("wrn-10-1", n_classes=3).eval()
    fused = WideResNet("wrn-10-1", n_classes=3, activate=fused_normalize_and_rectify).eval()
    fused.load_state_dict(usual.state_dict())
    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(fused(images), usual(images))
