"""Write an ONNX graph as ordinary arithmetic on `Value` objects. Every real number is a double."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nusa.preprocessing.onnx_graph import OPSET
from nusa.support.errors import InputError
from nusa.support.optional import import_optional

ML_OPSET = 3
IR_VERSION = 8
PRODUCER = "nusa"
TINY = 1e-300  # a divisor that leaves a zero vector at zero
MAX_GRAPH_BYTES = 2_000_000_000  # protobuf's limit is 2 GiB; the rest is for names and framing


class Graph:
    """An ONNX graph under construction."""

    def __init__(self) -> None:
        self.onnx = import_optional("onnx", "onnx", "Export")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._n_bytes = 0

    def input(self, name: str, dtype: type, *shape: int | str) -> "Value":
        """Declare an input of shape (rows, *shape). An axis with a name may have any size."""
        if any(declared.name == name for declared in self._inputs):
            raise InputError(
                f"Two inputs would be named {name}. Rename that column, and fit again."
            )
        self._inputs.append(self._declaration(name, dtype, shape))
        return Value(self, name)

    def output(self, name: str, value: "Value", dtype: type, width: int | None = None) -> None:
        """Declare an output of shape (rows, width), or (rows,) for a value of one column."""
        shaped = value if width else value.op("Squeeze", [1])
        self._nodes.append(self.onnx.helper.make_node("Identity", [shaped.name], [name]))
        self._outputs.append(self._declaration(name, dtype, (width,) if width else ()))

    def inline(self, model: Any, *inputs: "Value") -> list["Value"]:
        """Add all nodes of an ONNX model, and return its outputs for these inputs."""
        prefix = f"\tmodel {len(self._nodes)}/"
        inner = self.onnx.compose.add_prefix_graph(model.graph, prefix)
        self._count_bytes(inner.ByteSize())
        for value, declared in zip(inputs, inner.input, strict=True):
            self._nodes.append(
                self.onnx.helper.make_node("Identity", [value.name], [declared.name])
            )
        self._nodes += inner.node
        self._constants += inner.initializer
        return [Value(self, output.name) for output in inner.output]

    def op(
        self, op_type: str, *operands: Any, domain: str = "", n_outputs: int = 1, **attributes: Any
    ) -> "Value":
        """Add a node, and return its last output. Any operand but a `Value` becomes a constant."""
        inputs = [item if isinstance(item, Value) else self.constant(item) for item in operands]
        name = f"\t{len(self._nodes)}"  # no column's name has a tab, so no input has this name
        outputs = [*(f"{name} unused {i}" for i in range(n_outputs - 1)), name]
        # The node has a name too, or onnxruntime 1.20 gives the nodes that it fuses equal names.
        node = self.onnx.helper.make_node(
            op_type, [value.name for value in inputs], outputs, name, domain=domain, **attributes
        )
        self._count_bytes(node.ByteSize())
        self._nodes.append(node)
        return Value(self, name)

    def column_stack(self, *values: "Value") -> "Value":
        """Return the values side by side."""
        return self.op("Concat", *values, axis=1)

    def serialize(self, metadata: dict[str, str]) -> bytes:
        """Return the contents of the ONNX file."""
        self._count_bytes(sum(len(text.encode()) for text in metadata.values()))
        helper = self.onnx.helper
        graph = helper.make_graph(self._nodes, "nusa", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name=PRODUCER
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def tensor_type(self, dtype: type) -> int:
        """Return ONNX's code for a NumPy type."""
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def constant(self, values: Any) -> "Value":
        """Add a constant, for several nodes to share."""
        name = f"\tconstant {len(self._constants)}"
        array = np.array(values, order="C")
        self._count_bytes(array.nbytes)
        self._constants.append(self.onnx.numpy_helper.from_array(array, name))
        return Value(self, name)

    def _count_bytes(self, n_bytes: int) -> None:
        """Add to the graph's size, and refuse one that no ONNX file can hold."""
        self._n_bytes += n_bytes
        if self._n_bytes > MAX_GRAPH_BYTES:
            raise InputError(
                f"The model is too large for one ONNX file, which holds {MAX_GRAPH_BYTES / 1e9:g} "
                "GB. Fit it on fewer samples or columns, or with a method that stores less."
            )

    def _declaration(self, name: str, dtype: type, shape: tuple[int | str, ...]) -> Any:
        return self.onnx.helper.make_tensor_value_info(
            name, self.tensor_type(dtype), ["rows", *shape]
        )


@dataclass(frozen=True)
class Value:
    """A matrix in the graph, with a row for each sample. Reductions act on each row."""

    graph: Graph
    name: str

    def op(self, op_type: str, *others: Any, **attributes: Any) -> "Value":
        """Return the output of an ONNX operator whose first operand is this value."""
        return self.graph.op(op_type, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        """Return self + other."""
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        """Return self − other."""
        return self.op("Sub", other)

    def __rsub__(self, other: Any) -> "Value":
        """Return other − self."""
        return self.graph.op("Sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        """Return self × other, element by element."""
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        """Return self / other."""
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        """Return the matrix product."""
        return self.op("MatMul", other)

    def __neg__(self) -> "Value":
        """Return −self."""
        return self.op("Neg")

    def __gt__(self, other: Any) -> "Value":
        """Return where self > other."""
        return self.op("Greater", other)

    def where(self, if_true: Any, if_false: Any) -> "Value":
        """Return `np.where(self, if_true, if_false)`."""
        return self.op("Where", if_true, if_false)

    def sum(self) -> "Value":
        """Return each row's sum."""
        return self.op("ReduceSum", [1])

    def count_true(self) -> "Value":
        """Return the number of true entries in each row, as a double."""
        return self.cast(np.float64).sum()

    def max(self) -> "Value":
        """Return each row's largest entry."""
        return self.op("ReduceMax", [1])

    def min(self) -> "Value":
        """Return each row's smallest entry."""
        return self.op("ReduceMin", [1])

    def largest_positions(self, count: int) -> "Value":
        """Return the positions of each row's `count` largest entries, the largest first."""
        return self.op("TopK", [count], axis=1, n_outputs=2)

    def softplus(self) -> "Value":
        """Return log(1 + exp(self))."""
        return self.at_least(0.0) + ((-self.op("Abs")).exp() + 1.0).log()

    def argmax(self, keepdims: bool = True) -> "Value":
        """Return the position of each row's largest entry."""
        return self.op("ArgMax", axis=1, keepdims=int(keepdims))

    def squared_length(self) -> "Value":
        """Return each row's squared Euclidean length."""
        return (self * self).sum()

    def squared_distances(self, points: Any) -> "Value":
        """Return the squared Euclidean distance from each row to each row of `points`."""
        with_length = self.graph.column_stack(self, self.squared_length())
        weights = np.vstack([-2 * points.T, np.ones(len(points))])
        return with_length.affine(weights, (points**2).sum(axis=1))

    def affine(self, weights: Any, bias: Any) -> "Value":
        """Return self @ weights + bias, without a second matrix of that size."""
        return self.op("Gemm", weights, bias)

    def length(self) -> "Value":
        """Return each row's Euclidean length."""
        return self.squared_length().sqrt()

    def normalize_rows(self) -> "Value":
        """Return each row scaled to length one. A zero row stays zero."""
        return self / self.length().at_least(TINY)

    def at_least(self, floor: Any) -> "Value":
        """Return `np.maximum(self, floor)`."""
        return self.op("Max", floor)

    def clip(self, limit: float) -> "Value":
        """Return `np.clip(self, -limit, limit)`."""
        return self.at_least(-limit).op("Min", limit)

    def sqrt(self) -> "Value":
        """Return the square roots."""
        return self.op("Sqrt")

    def log(self) -> "Value":
        """Return the natural logarithms."""
        return self.op("Log")

    def exp(self) -> "Value":
        """Return the exponentials."""
        return self.op("Exp")

    def columns(self, positions: Any) -> "Value":
        """Return `self[:, positions]`."""
        return self.op("Gather", np.asarray(positions, np.int64), axis=1)

    def column_range(self, start: int, stop: int) -> "Value":
        """Return `self[:, start:stop]`."""
        return self.op("Slice", [start], [stop], [1])

    def index_into(self, table: Any) -> "Value":
        """Return `table[self]`."""
        return self.graph.op("Gather", table, self)

    def cast(self, dtype: type) -> "Value":
        """Return the values as another type."""
        return self.op("Cast", to=self.graph.tensor_type(dtype))

    def is_nan(self) -> "Value":
        """Return where the values are NaN."""
        return self.op("IsNaN")

    def zero_if_nan(self) -> "Value":
        """Return the values with 0 in place of NaN."""
        return self.is_nan().where(0.0, self)

    def zero_column(self) -> "Value":
        """Return one column of zeros, with as many rows as this value."""
        return self.columns([0]).is_nan().cast(np.float64) * 0.0
