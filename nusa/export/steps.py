"""The schema, the encoder, the range guard and the calibrator as parts of an ONNX graph.

Each function mirrors the Python method that it names, which has the explanation.
"""

import unicodedata

import numpy as np

from nusa.calibration.calibrator import ConformalCalibrator
from nusa.calibration.feature_ranges import LENGTH_OFFSET, MAX_Z, SampleStatistics
from nusa.calibration.range_guard import RangeGuard
from nusa.classifiers.stored_estimator import StoredEstimator
from nusa.export.graph import Graph, Value
from nusa.io.cells import MISSING_VALUES
from nusa.io.limits import MAX_VALUE
from nusa.io.names import normalize_text
from nusa.preprocessing.categories import CategoryMatcher
from nusa.preprocessing.column_encoder import MISSING, ColumnEncoder
from nusa.preprocessing.corrupt_cells import CorruptCells
from nusa.preprocessing.encoder import WITH_CODES
from nusa.preprocessing.schema import UNSEEN, FeatureColumn, Schema
from nusa.support.spreadsheet import escape_formula

OUTPUTS = ("nearest_class", "outlier", "score", "p_value")
MATRIX_INPUT = "x"  # an embedding, or numbers without column names


def column_input_names(schema: Schema) -> list[str]:
    """Return the name of each column's input: its own, prefixed if that is taken."""
    taken = set(OUTPUTS)
    if schema.n_features > len(schema.columns):
        taken.add(MATRIX_INPUT)
    names = []
    for column in schema.columns:
        name = column.name
        while name in taken:
            name = f"input_{name}"
        taken.add(name)
        names.append(name)
    return names


def read_inputs(graph: Graph, schema: Schema, embedding: Value | None = None) -> Value:
    """Declare the inputs that there is no value for yet, and return the schema's matrix."""
    parts = []
    for name, column in zip(column_input_names(schema), schema.columns, strict=True):
        if column.categories is None:
            values = graph.input(name, np.float64)
        else:
            values = _category_codes(graph.input(name, object), column)
        parts.append(values.op("Unsqueeze", [1]))
    if n_unnamed := schema.n_features - len(schema.columns):
        parts.append(embedding or graph.input(MATRIX_INPUT, np.float64, n_unnamed))
    return graph.column_stack(*parts)


def layer_input_name(layer: str) -> str:
    """Return the name of the input that takes one of the encoder's layers."""
    return f"{MATRIX_INPUT}_{layer}"


def has_invalid_value(x: Value) -> Value:
    """Return whether a sample has a value that is missing or too large."""
    return (x.op("Abs") > MAX_VALUE).count_true() + x.is_nan().count_true() > 0.0


def has_problem(x: Value, schema: Schema) -> Value:
    """Return whether a sample has a value that is too large, or one missing where none may be."""
    n_problems = (x.op("Abs") > MAX_VALUE).count_true()
    n_may_be_missing = len(schema.columns) if schema.allows_missing else 0
    if n_may_be_missing < schema.n_features:
        n_problems += x.column_range(n_may_be_missing, schema.n_features).is_nan().count_true()
    return n_problems > 0.0


def codes_to_missing(x: Value, corrupt_cells: CorruptCells, n_columns: int) -> Value:
    """Mirror `CorruptCells.transform`."""
    for column, code in zip(corrupt_cells.code_columns_, corrupt_cells.code_values_, strict=True):
        is_code = x.op("Equal", code).op("And", np.arange(n_columns) == column)
        x = is_code.where(np.nan, x)
    return x


def encode(x: Value, encoder: ColumnEncoder, name: str) -> Value:
    """Mirror `ColumnEncoder.encode`, for the features of this name."""
    parts = []
    if len(encoder.numeric_columns_):
        numbers = x.columns(encoder.numeric_columns_)
        parts.append(numbers.is_nan().where(encoder.fill_values_, numbers))
    if len(encoder.indicator_columns_):
        parts.append(x.columns(encoder.indicator_columns_).is_nan().cast(np.float64))
    first_feature = len(encoder.numeric_columns_) + len(encoder.indicator_columns_)
    offsets = encoder.one_hot_offsets_
    for i, column in enumerate(encoder.categorical_columns_):
        table = encoder.one_hot_table_[offsets[i] : offsets[i + 1]]
        entry = (x.columns([column]) - float(MISSING)).zero_if_nan().cast(np.int64)
        features = np.arange(first_feature, table.max() + 1)
        parts.append(entry.index_into(table).op("Equal", features).cast(np.float64))
        first_feature += len(features)
    output = ((x.graph.column_stack(*parts) - encoder.mean_) / encoder.scale_).clip(MAX_VALUE)
    if name != WITH_CODES or not len(encoder.categorical_columns_):
        return output
    codes = (x.columns(encoder.categorical_columns_) - float(MISSING)).zero_if_nan()
    return x.graph.column_stack(output, codes)


def estimator_classes(x: Value, estimator: StoredEstimator) -> Value:
    """Mirror `StoredEstimator.forward`, by adding its graph."""
    model = x.graph.onnx.load_model_from_string(estimator.graph_.tobytes())
    class_index, _ = x.graph.inline(model, x)
    return class_index.op("Unsqueeze", [1])


def guard_distance(
    x: Value, guard: RangeGuard | None, blank_or_noise: Value | None = None
) -> Value:
    """Mirror `RangeGuard.distance`."""
    distance = x.zero_column()
    if guard is None:
        return distance
    if len(guard.numeric_columns_):
        measurements = _measurements(x.columns(guard.numeric_columns_), guard.statistics_)
        for outside in (-measurements + guard.lower_bounds_, measurements - guard.upper_bounds_):
            distance = distance.at_least((outside / guard.margins_).zero_if_nan().max())
    if len(guard.complete_columns_):
        distance += x.columns(guard.complete_columns_).is_nan().count_true()
    if len(guard.closed_columns_):
        codes = x.columns(guard.closed_columns_).zero_if_nan()
        distance += (-codes > 0.0).count_true()  # `UNSEEN` is the only negative code
    if blank_or_noise is not None and len(guard.flagged_kinds_):
        distance += blank_or_noise.op("Equal", guard.flagged_kinds_.astype(np.int64)).count_true()
    return distance


def calibrate(
    raw_score: Value, predicted: Value, distance: Value, calibrator: ConformalCalibrator
) -> tuple[Value, Value, Value]:
    """Mirror `ConformalCalibrator.predict`: return the outlier flag, the score and the p-value."""
    centres, scales = calibrator.scaling_
    score = (raw_score - predicted.index_into(centres)) / predicted.index_into(scales)
    floor, step = map(float, calibrator.out_of_range_floor_and_step())
    rise = ((distance + 1.0).log() + 1.0) * step
    score = (distance > 0.0).where(score.at_least(floor) + rise, score)

    # All thresholds' calibration scores form one array, in which each class has a start and a size.
    thresholds = [calibrator.overall_threshold_, *calibrator.class_thresholds_.values()]
    threshold_of_class = np.zeros(len(centres), int)
    threshold_of_class[list(calibrator.class_thresholds_)] = np.arange(1, len(thresholds))
    all_scores = np.concatenate([threshold.sorted_scores for threshold in thresholds])
    sizes = np.array([len(threshold.scores) for threshold in thresholds])
    start = predicted.index_into((np.cumsum(sizes) - sizes)[threshold_of_class])
    size = predicted.index_into(sizes[threshold_of_class])

    n_lower = size * 0  # ONNX has no `searchsorted`, so this is an unrolled binary search
    for power in reversed(range(int(sizes.max()).bit_length())):
        tried = (n_lower + 2**power).op("Min", size)
        n_lower = (score > (start + tried - 1).index_into(all_scores)).where(tried, n_lower)
    design_effect = calibrator.overall_threshold_.design_effect
    n_at_least_as_high = (size - n_lower + design_effect).cast(np.float64)
    p_value = n_at_least_as_high / (size + design_effect).cast(np.float64)

    values = np.array([threshold.value for threshold in thresholds])
    return score > predicted.index_into(values[threshold_of_class]), score, p_value


def _category_codes(cells: Value, column: FeatureColumn) -> Value:
    """Look each cell up among likely spellings of the categories, since ONNX cannot fold case."""
    categories = column.categories or ()
    spellings = {*MISSING_VALUES, *categories, *map(escape_formula, categories)}
    for category in categories:
        spellings |= {category.lower(), category.upper(), category.title(), category.capitalize()}
        spellings |= {f"{category}.0", category.removesuffix(".0")}
        if category.isdigit():  # as it is after being read as a number
            unpadded = category.lstrip("0") or "0"
            spellings |= {unpadded, f"{unpadded}.0"}
    spellings |= {unicodedata.normalize("NFD", spelling) for spelling in spellings}
    texts = sorted(spellings)
    matched = CategoryMatcher(column).codes(list(map(normalize_text, texts)))
    codes = cells.op(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_strings=texts,
        values_int64s=np.nan_to_num(matched, nan=MISSING).astype(int).tolist(),
        default_int64=UNSEEN,
    )
    return codes.op("Equal", MISSING).where(np.nan, codes.cast(np.float64))


def _measurements(numbers: Value, statistics: SampleStatistics) -> Value:
    """Mirror `SampleStatistics.transform`."""
    z = ((numbers - statistics.mean_) / statistics.std_).zero_if_nan().clip(MAX_Z)
    log_distance = ((z.squared_length() / float(len(statistics.mean_))).sqrt() + 1.0).log()
    log_length = numbers.zero_column()
    if typical_length := float(statistics.typical_length_[0]):
        length = (z + statistics.mean_ / statistics.std_).length()
        log_length = (length / typical_length + LENGTH_OFFSET).log()
    return numbers.graph.column_stack(numbers, log_distance, log_length)
