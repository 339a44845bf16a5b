"""Write an ONNX graph as arithmetic. Every number in it is a double."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nusa.support.optional import import_optional

OPSET, ML_OPSET, IR_VERSION = 18, 3, 8


class Graph:
    def __init__(self) -> None:
        self.onnx = import_optional("onnx", "onnx", "Export")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def input(self, name: str, dtype: type, width: int | None = None) -> "Value":
        self.inputs.append(self._declared(name, dtype, width))
        return Value(self, name)

    def output(self, name: str, value: "Value", dtype: type) -> None:
        self.nodes.append(self.onnx.helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(self._declared(name, dtype, None))

    def op(self, kind: str, *operands: Any, domain: str = "", **attributes: Any) -> "Value":
        """A node. An operand that is no `Value` becomes a constant."""
        names = [(o if isinstance(o, Value) else self._constant(o)).name for o in operands]
        name = f"\t{len(self.nodes)}"  # a column's name has no tab, so this is no input's
        self.nodes.append(
            self.onnx.helper.make_node(kind, names, [name], domain=domain, **attributes)
        )
        return Value(self, name)

    def joined(self, *values: "Value") -> "Value":
        return self.op("Concat", *values, axis=1)

    def model(self, metadata: dict[str, str]) -> Any:
        helper = self.onnx.helper
        graph = helper.make_graph(self.nodes, "nusa", self.inputs, self.outputs, self.constants)
        sets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        model = helper.make_model(
            graph, opset_imports=sets, ir_version=IR_VERSION, producer_name="nusa"
        )
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, values: Any) -> "Value":
        name = f"\tconstant {len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.array(values, order="C"), name))
        return Value(self, name)

    def _declared(self, name: str, dtype: type, width: int | None) -> Any:
        kind = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(
            name, kind, ["rows", *([width] if width else [])]
        )


@dataclass(frozen=True)
class Value:
    """(rows, columns), also where there is one column."""

    graph: Graph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.op("MatMul", other)

    def __neg__(self) -> "Value":
        return self.op("Neg")

    def __gt__(self, other: Any) -> "Value":
        return self.op("Greater", other)

    def sum(self) -> "Value":
        return self.op("ReduceSum", [1])

    def max(self) -> "Value":
        return self.op("ReduceMax", [1])

    def squared_length(self) -> "Value":
        return (self * self).sum()

    def length(self) -> "Value":
        return self.squared_length().op("Sqrt")

    def unit(self) -> "Value":
        """Each row at length one. A zero row stays zero."""
        return self / self.length().at_least(1e-300)

    def at_least(self, floor: Any) -> "Value":
        return self.op("Max", floor)

    def log(self) -> "Value":
        return self.op("Log")

    def exp(self) -> "Value":
        return self.op("Exp")

    def columns(self, positions: Any) -> "Value":
        return self.op("Gather", np.asarray(positions, np.int64), axis=1)

    def picks(self, table: Any) -> "Value":
        """For a column of positions, those entries of `table`."""
        return self.graph.op("Gather", table, self)

    def cast(self, dtype: type) -> "Value":
        return self.op("Cast", to=self.graph.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def zero_if_nan(self) -> "Value":
        return self.op("IsNaN").op("Where", 0.0, self)
