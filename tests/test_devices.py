"""Device placement, on torch's `meta` device in place of a GPU."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nusa.classifiers.training import NuSAHyperparameters, Training
from nusa.support import devices
from nusa_experiments.extraction.training import train_backbone
from nusa_experiments.fast.network_stack import train_stacked
from support import study


class OneDevice(TorchDispatchMode):
    """Refuses what CUDA would, and counts the copies between host and device."""

    copies = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.__name__.partition(".")[0]
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf)]
        places = {tensor.device.type for tensor in tensors if tensor.ndim or tensor.is_meta}
        if name in ("_to_copy", "copy_"):
            target = torch.device(options.get("device") or tensors[0].device).type
            self.copies += len(places | {target}) > 1
            if target == "cpu" and tensors[0].is_meta:  # which holds no values
                return torch.zeros(tensors[0].shape, dtype=tensors[0].dtype)
        else:
            assert len(places) <= 1, f"{function} mixes {places}"
        return function(*arguments, **options)


def test_the_check_itself_catches_a_tensor_left_on_the_host():
    with OneDevice(), pytest.raises(AssertionError, match="mixes"):
        torch.ones(3, device="meta")[torch.arange(2)]


def test_a_backbone_trains_on_its_device_with_no_copy_at_each_step():
    copies = []
    with OneDevice() as mode:
        train_backbone(
            "wrn-10-1",
            torch.zeros(500, 32, 32, 3, dtype=torch.uint8),
            torch.arange(500) % 2,
            epochs=1,
            seed=0,
            device=torch.device("meta"),
            checkpoint=Path("c.checkpoint"),
            progress=lambda done, total: copies.append(mode.copies),
        )
    assert (len(copies), len(set(copies))) == (4, 1)
    assert copies[0] > 0


def test_a_stack_of_nets_trains_on_its_device_with_no_copy_at_each_step():
    def copies(epochs):
        hyperparameters = NuSAHyperparameters(hidden=3, epochs=epochs, min_steps=0)
        with OneDevice() as mode:
            train_stacked(
                [Training(np.ones((30, 5)), np.arange(30) % 2, hyperparameters, 0)] * 2, "meta"
            )
        return mode.copies

    assert copies(1) == copies(3) > 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that is listed but absent")
def test_auto_passes_over_a_gpu_that_does_not_work_and_a_study_stays_on_the_cpu(
    features, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert devices.choose_device("auto").type in ("cpu", "mps")
    monkeypatch.setattr(devices, "_works", lambda name: True)
    assert devices.choose_device("auto").type == "cuda"
    [result] = study(features, methods="nusa", known=["0,1"], device="auto").values()
    assert result.engine == "fast"
