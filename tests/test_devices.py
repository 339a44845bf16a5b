"""Device placement, tested on torch's `meta` device in place of a GPU."""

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

COPY_OPERATIONS = ("_to_copy", "copy_")


class DeviceChecker(TorchDispatchMode):
    """Refuses operations that mix devices, as CUDA does, and counts the copies between devices."""

    n_copies = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        # CUDA accepts a scalar from the CPU in any operation.
        used_devices = {tensor.device.type for tensor in tensors if tensor.ndim or tensor.is_meta}
        if operation.__name__.partition(".")[0] not in COPY_OPERATIONS:
            assert len(used_devices) <= 1, f"{operation} mixes {used_devices}"
            return operation(*args, **kwargs)

        target = torch.device(kwargs.get("device") or tensors[0].device).type
        if len(used_devices | {target}) > 1:
            self.n_copies += 1
        if target == "cpu" and tensors[0].is_meta:  # a meta tensor has no values to copy
            return torch.zeros(tensors[0].shape, dtype=tensors[0].dtype)
        return operation(*args, **kwargs)


def test_the_checker_catches_a_tensor_left_on_the_cpu():
    with DeviceChecker(), pytest.raises(AssertionError, match="mixes"):
        torch.ones(3, device="meta")[torch.arange(2)]


def test_training_a_backbone_copies_nothing_between_devices_at_each_step():
    copies_after_step = []
    with DeviceChecker() as checker:
        train_backbone(
            "wrn-10-1",
            images=torch.zeros(500, 32, 32, 3, dtype=torch.uint8),
            labels=torch.arange(500) % 2,
            epochs=1,
            seed=0,
            device=torch.device("meta"),
            checkpoint=Path("c.checkpoint"),
            progress=lambda done, total: copies_after_step.append(checker.n_copies),
        )
    assert copies_after_step[0] > 0
    assert copies_after_step == [copies_after_step[0]] * 4


def test_training_stacked_networks_copies_nothing_between_devices_at_each_step():
    def count_copies(epochs):
        hyperparameters = NuSAHyperparameters(hidden=3, epochs=epochs, min_steps=0)
        with DeviceChecker() as checker:
            training = Training(np.ones((30, 5)), np.arange(30) % 2, hyperparameters, 0)
            train_stacked([training, training], "meta")
        return checker.n_copies

    in_one_epoch = count_copies(epochs=1)
    assert in_one_epoch > 0
    assert count_copies(epochs=3) == in_one_epoch


@pytest.fixture
def broken_gpu(monkeypatch):
    """Makes torch list a GPU that does not exist."""
    if torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_auto_skips_a_gpu_that_does_not_work(broken_gpu):
    assert devices.choose_device("auto").type in ("cpu", "mps")


def test_a_study_stays_on_the_cpu_even_if_auto_finds_a_gpu(broken_gpu, features, monkeypatch):
    monkeypatch.setattr(devices, "_works", lambda name: True)
    assert devices.choose_device("auto").type == "cuda"
    [result] = study(features, methods="nusa", known=["0,1"], device="auto").values()
    assert result.engine == "fast"
