"""Store a network that only the user's code can build as an ONNX graph, and run that graph."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nusa.preprocessing.embedder import summarize_error
from nusa.support.arrays import Array, State
from nusa.support.errors import InputError
from nusa.support.optional import import_optional

OPSET = 18
INPUT = "pixels"
PURPOSE = "Storing or running a network as an ONNX graph"
ONLY_FATAL_MESSAGES = 4  # onnxruntime's log level; its errors are raised anyway
TOLERANCE = 1e-3  # for rounding in float32, as a share of an output's largest value


class Graph(nn.Module):
    """Runs a stored graph on the CPU: from uint8 pixels to the features, then each layer."""

    def __init__(self, weights: State) -> None:
        super().__init__()
        onnxruntime = import_optional("onnxruntime", "onnx", PURPOSE)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = ONLY_FATAL_MESSAGES
        try:
            self.session = onnxruntime.InferenceSession(
                weights["graph"].tobytes(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime has its own types
            raise InputError(
                f"The network's ONNX graph cannot be loaded ({summarize_error(error)})."
            ) from error

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the graph's outputs for pixels of shape (batch, height, width, 3)."""
        outputs = self.session.run(None, {INPUT: pixels.cpu().numpy()})
        return list(map(torch.from_numpy, outputs))


class _Exported(nn.Module):
    """A function as a module that owns the network's weights, as the exporter needs it."""

    def __init__(self, net: nn.Module, run: Callable[[Tensor], Sequence[Tensor]]) -> None:
        super().__init__()
        self.net = net
        self.run = run

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.run(pixels))


def export_graph(
    net: nn.Module, run: Callable[[Tensor], Sequence[Tensor]], pixels: Tensor
) -> Array:
    """Return the bytes of a graph of `run`, once it has given the same outputs for `pixels`.

    It is traced on two of the images and checked on all, so that a branch on the batch's size or
    on its values shows. If it cannot be made or differs, `InputError` says why.
    """
    import_optional("onnx", "onnx", PURPOSE)
    file: Any = io.BytesIO()
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            expected = run(pixels)
            names = [f"output_{number}" for number in range(len(expected))]
            torch.onnx.export(
                _Exported(net, run).eval(),
                (pixels[:2],),
                file,
                input_names=[INPUT],
                output_names=names,
                dynamic_axes={name: {0: "batch"} for name in (INPUT, *names)},
                opset_version=OPSET,
                dynamo=False,  # the newer exporter needs onnxscript, and takes many seconds
            )
        graph = np.frombuffer(file.getvalue(), np.uint8)
        stored = Graph({"graph": graph})
        differs = any(
            not _are_close(found, wanted[:n_images])
            for n_images in (1, len(pixels))
            for found, wanted in zip(stored(pixels[:n_images]), expected, strict=True)
        )
    except InputError:
        raise
    except Exception as error:  # the exporter runs the user's code
        raise InputError(f"It cannot be exported to ONNX ({summarize_error(error)}).") from error
    if differs:
        raise InputError("Its ONNX graph gives other features than the network does.")
    return graph


def _are_close(found: Tensor, wanted: Tensor) -> bool:
    if found.shape != wanted.shape:
        return False
    return bool((found - wanted).abs().max() <= TOLERANCE * wanted.abs().max())
