"""Store an image network as an ONNX graph, from uint8 pixels to its features and its layers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from nusa.preprocessing.onnx_graph import (
    GRAPH,
    WEIGHT_PREFIX,
    StoredGraph,
    check_graph,
    trace_graph,
)
from nusa.support.arrays import Array, State

if TYPE_CHECKING:
    from torch import Tensor, nn

PIXELS = "pixels"  # the graph's input, of shape (batch, height, width, 3)
SHARED_PREFIX = f"{WEIGHT_PREFIX}net."  # of a graph's weight that is an entry of the `state_dict`
N_TRACED_IMAGES = 2
TRIAL_GRID = 6  # a trial image is interpolated from this many random colours each way

Run = Callable[["Tensor"], Sequence["Tensor"]]


def export_graph(net: "nn.Module", run: Run, pixels: Array, *, keep_weights: bool = False) -> State:
    """Return the arrays of a graph of `run`, once it has given the same outputs for `pixels`.

    It is traced on two of the images and checked on all, so that a branch on the batch's size or
    on its values shows. If it cannot be made or differs, `InputError` says why. With
    `keep_weights`, `torch_weights` gives the network's own back, and the large ones are held once.
    """
    import torch

    example = {PIXELS: pixels[:N_TRACED_IMAGES]}
    state = trace_graph(net, run, example, fold_constants=not keep_weights)
    with torch.no_grad():
        expected = [output.numpy() for output in run(torch.from_numpy(pixels))]
    trials = [
        ({PIXELS: pixels[:n_images]}, [output[:n_images] for output in expected])
        for n_images in (1, len(pixels))
    ]
    check_graph(StoredGraph(state), trials)
    if keep_weights:
        for name, tensor in net.state_dict().items():
            is_shared = SHARED_PREFIX + name in state
            state[SHARED_PREFIX + name if is_shared else name] = tensor.contiguous().numpy()
    return state


def torch_weights(state: State) -> State:
    """Return the `state_dict` among a backbone's arrays, which may also be those of its graph."""
    if GRAPH not in state:
        return state
    return {
        name.removeprefix(SHARED_PREFIX): array
        for name, array in state.items()
        if name.startswith(SHARED_PREFIX) or not (name == GRAPH or name.startswith(WEIGHT_PREFIX))
    }


def trial_images(n_images: int, side: int) -> list[Array]:
    """Return made-up images of smooth colours, to check a graph on."""
    shape = (n_images, TRIAL_GRID, TRIAL_GRID, 3)
    coarse = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return [np.asarray(Image.fromarray(colours).resize((side, side))) for colours in coarse]
