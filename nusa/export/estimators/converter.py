"""Add a step that takes only numbers to a graph, with skl2onnx."""

import warnings
from typing import Any

import numpy as np

from nusa.classifiers.stored_estimator import INPUT, open_session
from nusa.export.estimators.columns import Columns, NotStorableError
from nusa.export.graph import ML_OPSET, Value
from nusa.preprocessing.onnx_graph import OPSET
from nusa.support.optional import import_optional
from nusa.support.user_code import describe_error


def convert_step(step: Any, columns: Columns) -> tuple[list[Value], list[Any]]:
    """Return the step's outputs in the graph, and their values for one sample of ones.

    The step computes in float64 if skl2onnx and onnxruntime can do that, and else in float32.
    """
    skl2onnx = import_optional("skl2onnx", "estimator", f"Storing {type(step).__name__}")
    for dtype in (np.float64, np.float32):
        sample = np.ones((1, len(columns)), dtype)
        try:
            with warnings.catch_warnings(action="ignore"):
                model = skl2onnx.to_onnx(
                    step,
                    initial_types=[(INPUT, _tensor_type(sample))],
                    options={id(step): {"zipmap": False}} if hasattr(step, "predict") else None,
                    target_opset={"": OPSET, "ai.onnx.ml": ML_OPSET},
                )
            examples = open_session(model.SerializeToString()).run(None, {INPUT: sample})
        except Exception as error:  # neither library has a base class for its errors
            failure = error
            continue
        numbers = columns.as_numbers().cast(dtype)
        return numbers.graph.inline(model, numbers), examples
    raise NotStorableError(
        f"skl2onnx cannot convert {type(step).__name__} ({describe_error(failure).rstrip('.')})"
    ) from failure


def _tensor_type(sample: Any) -> Any:
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

    tensor_type = DoubleTensorType if sample.dtype == np.float64 else FloatTensorType
    return tensor_type([None, sample.shape[1]])
