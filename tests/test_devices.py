"""What runs on a GPU, as far as it can be tested without one. `make gpu-check` does the rest."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nusa import InputError
from nusa.preprocessing import decoding
from nusa.preprocessing.architectures import architecture_for
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.wideresnet import WideResNet
from nusa.settings.settings import Extraction
from nusa.support import devices
from nusa.support.logger import SILENT
from nusa_experiments.extraction.networks import load_network
from nusa_experiments.extraction.training import train_backbone
from support import ROOT, study

PIXELS = list(np.random.default_rng(0).integers(256, size=(70, 32, 32, 3), dtype=np.uint8))
FLOAT16_STEP = 2**-10
COPY_OPERATIONS = ("_to_copy", "copy_")


def tiny_backbone():
    torch.manual_seed(0)
    header = {"backbone": "wrn-10-1", "classes": [0, 1], "depth": None}
    return Backbone.from_network(WideResNet("wrn-10-1", n_classes=2), header, "cpu")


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


def test_a_users_network_and_its_layers_are_computed_wholly_on_the_device():
    plan = Extraction(backbone=f"{ROOT}/docs/examples/cifar_resnet.py:resnet20", image_size=32)
    backbone = load_network(plan)
    net = backbone.net.to("meta")
    pixels = torch.zeros(2, 32, 32, 3, dtype=torch.uint8, device="meta")
    with DeviceChecker(), torch.no_grad():
        output = architecture_for(backbone.header).run_with_layers(net, pixels)
    assert [matrix.is_meta for matrix in output.matrices] == [True] * 7


def test_no_kernel_rounds_to_tf32_or_is_chosen_by_timing_unless_asked(monkeypatch):
    backends = torch.backends
    monkeypatch.setattr(backends.cudnn, "benchmark", True)  # as a user's model file may set it
    seen = []

    def record(*_):
        precisions = (backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision)
        seen.append((*precisions, backends.cudnn.benchmark, backends.cudnn.deterministic))

    backbone = tiny_backbone()
    backbone.net.body.register_forward_hook(record)
    record()
    for backbone.tf32 in (False, True):
        backbone.embed(PIXELS[:1], SILENT.progress(""))
    record()
    before, by_default, if_asked, after = seen
    assert by_default == ("ieee", "ieee", False, True)
    assert if_asked == ("tf32", "tf32", True, False)
    assert after == before


def test_a_single_image_is_a_batch_of_one_with_the_features_that_it_has_among_others():
    backbone = tiny_backbone()
    together = backbone.embed(PIXELS, SILENT.progress("")).x
    sizes = []
    backbone.net.body.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    alone = backbone.embed(PIXELS[-1:], SILENT.progress("")).x
    assert sizes == [1]
    np.testing.assert_allclose(alone, together[-1:], rtol=FLOAT16_STEP)


def test_a_batch_that_is_too_large_for_the_device_is_halved():
    backbone = tiny_backbone()
    expected = backbone.embed(PIXELS, SILENT.progress("")).x

    def hold_at_most(n_images):
        def check(_, inputs):
            if len(inputs[0]) > n_images:
                raise torch.OutOfMemoryError

        return backbone.net.body.register_forward_pre_hook(check)

    with hold_at_most(5):
        found = backbone.embed(PIXELS, SILENT.progress("")).x
    np.testing.assert_allclose(found, expected, rtol=FLOAT16_STEP)
    with hold_at_most(0), pytest.raises(InputError, match="does not fit"):
        backbone.embed(PIXELS, SILENT.progress(""))


@pytest.mark.parametrize(
    ("gigabytes", "side", "size"), [(80, 224, 416), (8, 224, 40), (8, 32, 2048)]
)
def test_a_gpus_batches_follow_its_memory_and_the_image_size(monkeypatch, gigabytes, side, size):
    properties = SimpleNamespace(total_memory=gigabytes * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    assert devices.images_per_batch(torch.device("cuda"), side) == size


@pytest.mark.skipif(sys.platform != "linux", reason="other systems decode in threads")
def test_for_a_gpu_other_processes_decode_the_images_in_order(monkeypatch):
    monkeypatch.setattr(decoding, "MIN_IMAGES_FOR_PROCESSES", 1)
    monkeypatch.setattr(decoding, "MAX_PROCESSES", 2)
    decoded = decoding.decode_all(lambda item: (item, os.getpid()), range(200), on_cpu=False)
    items, process_ids = zip(*decoded, strict=True)
    assert items == tuple(range(200))
    assert os.getpid() not in process_ids

    images = list(tiny_backbone().prepare_images(PIXELS, on_cpu=False))
    np.testing.assert_array_equal([image.pixels for image in images], PIXELS)
    Path("bad.png").write_text("no image")
    with pytest.raises(InputError, match=r"^bad\.png is not a readable image"):
        list(tiny_backbone().prepare_images([*PIXELS, Path("bad.png")], on_cpu=False))


@pytest.fixture
def broken_gpu(monkeypatch):
    """Makes torch list a GPU that does not exist."""
    if torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_auto_skips_a_gpu_that_does_not_work(broken_gpu):
    assert devices.choose_device("auto").type in ("cpu", "mps")


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_studys_methods_stay_on_the_cpu_whatever_the_device(
    broken_gpu, features, monkeypatch, device
):
    monkeypatch.setattr(devices, "_works", lambda name: True)
    assert devices.choose_device("auto").type == "cuda"
    [result] = study(features, methods="nusa", known=["0,1"], device=device).values()
    assert result.engine == "fast"
