"""Turn a torch network into a checked ONNX graph, and run that graph without torch.

A graph is stored as named arrays: "graph" has the bytes of the ONNX model, and each large weight is
an array of its own. onnxruntime reads those where they are, which saves a copy in memory.
"""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nusa.support.arrays import Array, State
from nusa.support.errors import InputError, summarize_error
from nusa.support.optional import import_optional

if TYPE_CHECKING:
    from torch import Tensor, nn

OPSET = 18
GRAPH = "graph"
WEIGHT_PREFIX = "weight."
MIN_SEPARATE_BYTES = 2**16  # smaller weights stay in the graph, where its optimizer needs some
PURPOSE = "Storing or running a network as an ONNX graph"
ONLY_FATAL_MESSAGES = 4  # onnxruntime's log level; its errors are raised anyway
TOLERANCE = 1e-3  # for rounding in float32, as a share of an output's largest value


class StoredGraph:
    """An ONNX graph that runs on the CPU, with OMP_NUM_THREADS threads or else on every core.

    Parameters
    ----------
    state : dict of str to ndarray
        The arrays that a file holds of it. Any others among them are ignored.
    extra : str, default="onnx"
        The extra to name if onnxruntime is not installed.
    """

    def __init__(self, state: State, extra: str = "onnx") -> None:
        self.state = state
        self.extra = extra

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Return the graph's outputs, in their order."""
        session, _ = self._session_and_weights
        return session.run(None, dict(inputs))

    def to_onnx(self) -> Any:
        """Return the `onnx.ModelProto` with all its weights, to include in another graph."""
        onnx = import_optional("onnx", "onnx", PURPOSE)
        model = onnx.load_model_from_string(self.state[GRAPH].tobytes())
        weights = self._weights()
        for tensor in model.graph.initializer:
            if tensor.name in weights:
                tensor.CopyFrom(onnx.numpy_helper.from_array(weights[tensor.name], tensor.name))
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the session out of a pickle or a copy."""
        return type(self), (self.state, self.extra)

    def _weights(self) -> State:
        return {
            key.removeprefix(WEIGHT_PREFIX): array
            for key, array in self.state.items()
            if key.startswith(WEIGHT_PREFIX)
        }

    @cached_property
    def _session_and_weights(self) -> tuple[Any, list[Any]]:
        """The session, and the values that it points to, which must live as long as it does."""
        onnxruntime = import_optional("onnxruntime", self.extra, "Running the model's encoder")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = n_threads()
        options.log_severity_level = ONLY_FATAL_MESSAGES
        weights = self._weights()
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
        try:
            options.add_external_initializers(list(weights), values)
            for name, value in zip(weights, values, strict=True):
                options.add_initializer(name, value)  # or else the session would keep a copy
            session = onnxruntime.InferenceSession(
                self.state[GRAPH].tobytes(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime has its own types
            raise InputError(
                f"The network's ONNX graph cannot be loaded ({summarize_error(error)})."
            ) from error
        return session, values


def trace_graph(
    net: "nn.Module",
    run: Callable[..., Sequence["Tensor"]],
    example: Mapping[str, Array],
    free_axes: Sequence[str] = ("batch",),
    fold_constants: bool = True,
) -> State:
    """Return the arrays of a graph of `run`. Call `check_graph` on it before it is used.

    Parameters
    ----------
    net : torch.nn.Module
        The network, on the CPU, whose weights `run` uses.
    run : callable
        It takes a tensor for each input, and returns the outputs.
    example : dict of str to ndarray
        A batch of each input, by its name in the graph.
    free_axes : sequence of str
        Names for the inputs' first axes, which may have any size.
    fold_constants : bool, default=True
        With False, the graph's weights are the network's own, named "net." and their key.
    """
    import torch

    class Traced(torch.nn.Module):
        """`run` as a module that owns the weights, as the exporter needs it."""

        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def forward(self, *inputs: "Tensor") -> tuple["Tensor", ...]:
            return tuple(run(*inputs))

    onnx = import_optional("onnx", "onnx", PURPOSE)
    tensors = tuple(map(torch.from_numpy, example.values()))
    file: Any = io.BytesIO()
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            outputs = [f"output_{number}" for number in range(len(run(*tensors)))]
            axes = {name: dict(enumerate(free_axes)) for name in example}
            torch.onnx.export(
                Traced().eval(),
                tensors,
                file,
                input_names=list(example),
                output_names=outputs,
                dynamic_axes=axes | {name: {0: free_axes[0]} for name in outputs},
                opset_version=OPSET,
                do_constant_folding=fold_constants,
                dynamo=False,  # the newer exporter needs onnxscript, and takes many seconds
            )
    except Exception as error:  # the exporter runs the network's own code
        raise InputError(f"It cannot be exported to ONNX ({summarize_error(error)}).") from error
    return _separate_weights(onnx, onnx.load_model_from_string(file.getvalue()))


def check_graph(
    graph: StoredGraph, trials: Iterable[tuple[Mapping[str, Array], Sequence[Array]]]
) -> None:
    """Raise `InputError` unless the graph gives each trial's outputs for its inputs.

    Trials should differ in their shapes from the traced example, so that a fixed size shows.
    """
    for inputs, expected in trials:
        try:
            found = graph.run(inputs)
        except InputError:
            raise
        except Exception as error:  # onnxruntime has its own types
            raise InputError(f"Its ONNX graph fails ({summarize_error(error)}).") from error
        if not are_close(found, expected):
            raise InputError("Its ONNX graph gives other features than the network does.")


def are_close(found: Sequence[Array], expected: Sequence[Array]) -> bool:
    """Return whether two lists of a network's outputs differ only by rounding."""
    return all(
        a.shape == b.shape and np.abs(a - b).max() <= TOLERANCE * np.abs(b).max()
        for a, b in zip(found, expected, strict=True)
    )


def _separate_weights(onnx: Any, model: Any) -> State:
    """Return the model's large weights, and the model with a reference in place of each."""
    state = {}
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) >= MIN_SEPARATE_BYTES:
            state[WEIGHT_PREFIX + tensor.name] = onnx.numpy_helper.to_array(tensor)
            onnx.external_data_helper.set_external_data(tensor, location="weights")
            tensor.ClearField("raw_data")
    return state | {GRAPH: np.frombuffer(model.SerializeToString(), np.uint8)}


def n_threads() -> int:
    """Return OMP_NUM_THREADS, which onnxruntime does not read by itself, or 0 for its default."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() else 0
