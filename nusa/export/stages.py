"""The inputs, the encoder, the guard and the rule, as parts of a graph."""

import numpy as np

from nusa.calibration.calibrator import Rule
from nusa.calibration.range_guard import Guard
from nusa.export.graph import Graph, Value
from nusa.io.cells import GAPS
from nusa.io.limits import MAX_VALUE
from nusa.preprocessing.categories import Matcher
from nusa.preprocessing.column_encoder import GAP, ColumnEncoder
from nusa.preprocessing.schema import UNSEEN, Schema

OUTPUTS = ("nearest_class", "outlier", "score", "p_value")


def input_names(schema: Schema) -> list[str]:
    """One for each column, then `x` for any embedding or nameless numbers."""
    embedding = ["x"] * (schema.n_features > len(schema.columns))
    names: list[str] = []
    for column in schema.columns:
        name = column.name
        while name in (*OUTPUTS, *embedding, *names):
            name = f"input_{name}"
        names.append(name)
    return names + embedding


def coded_rows(graph: Graph, schema: Schema) -> Value:
    names, parts = input_names(schema), []
    for name, column in zip(names, schema.columns, strict=False):
        if column.categories is None:
            values = graph.input(name, np.float64)
        else:
            values = _codes(graph.input(name, object), column.categories)
        parts.append(values.op("Unsqueeze", [1]))
    if rest := schema.n_features - len(schema.columns):
        parts.append(graph.input("x", np.float64, rest))
    return graph.joined(*parts)


def _codes(cells: Value, levels: tuple[str, ...]) -> Value:
    """A graph can only look text up, so the likely spellings of each level are listed."""
    forms = (
        str.lower,
        str.upper,
        str.title,
        str.capitalize,
        "{}.0".format,
        lambda t: t.removesuffix(".0"),
    )
    texts = sorted({*GAPS, *levels, *(form(level) for level in levels for form in forms)})
    codes = np.nan_to_num(Matcher(levels).codes(texts), nan=GAP).astype(int).tolist()
    found = cells.op(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_strings=texts,
        values_int64s=codes,
        default_int64=UNSEEN,
    )
    return found.op("Equal", GAP).op("Where", np.nan, found.cast(np.float64))


def unusable(x: Value, gaps_from: int) -> Value:
    """Whether a row has a value beyond the limit, or a gap in a column from `gaps_from` on."""
    beyond = (x.op("Abs") > MAX_VALUE).cast(np.float64).sum()
    gaps = x.graph.joined(x, beyond).op("Slice", [gaps_from], [2**62], [1]).op("IsNaN")
    return beyond + gaps.cast(np.float64).sum() > 0.0


def encoded(x: Value, encoder: ColumnEncoder) -> Value:
    parts, done = [], len(encoder.numbers) + len(encoder.marked)
    if len(encoder.numbers):
        numbers = x.columns(encoder.numbers)
        parts.append(numbers.op("IsNaN").op("Where", encoder.fill, numbers))
    if len(encoder.marked):
        parts.append(x.columns(encoder.marked).op("IsNaN").cast(np.float64))
    for i, position in enumerate(encoder.categories):
        slots, codes = (
            encoder.slots[encoder.starts[i] : encoder.starts[i + 1]],
            x.columns([position]),
        )
        index = (codes - float(GAP)).zero_if_nan().cast(np.int64)
        hot = index.picks(slots).op("Equal", np.arange(done, done := slots.max() + 1))
        parts.append(hot.cast(np.float64))
    return (x.graph.joined(*parts) - encoder.shift) / encoder.spread


def distance(x: Value, guard: Guard | None) -> Value:
    """`Guard.distance`."""
    total = x.columns([0]).op("IsNaN").cast(np.float64) * 0.0
    if guard is None:
        return total
    if len(guard.numbers):
        numbers, usual = x.columns(guard.numbers), float(guard.usual_length[0])
        z = ((numbers - guard.mean) / guard.spread).zero_if_nan()
        apart = ((z.squared_length() / float(len(guard.mean))).op("Sqrt") + 1.0).log()
        length = ((z + guard.mean / guard.spread).length() / usual + 0.05).log() if usual else total
        values = x.graph.joined(numbers, apart, length)
        for beyond in (-values + guard.low, values - guard.high):
            total = total.at_least((beyond / guard.unit).zero_if_nan().max())
    if len(guard.gaps):
        total += x.columns(guard.gaps).op("IsNaN").cast(np.float64).sum()
    if len(guard.categories):
        total += (-x.columns(guard.categories).zero_if_nan()).at_least(0.0).sum()
    return total


def verdict(raw: Value, nearest: Value, far: Value, rule: Rule) -> tuple[Value, Value, Value]:
    """`Rule.verdict`: whether each row is an outlier, its score and its p-value."""
    score = (raw - nearest.picks(rule.centres)) / nearest.picks(rule.spreads)
    top, step = map(float, rule.raising)
    score = (far > 0.0).op("Where", score.at_least(top) + ((far + 1.0).log() + 1.0) * step, score)

    sets = [rule.calibration, *rule.own.values()]
    which = np.zeros(len(rule.centres), int)
    which[list(rule.own)] = 1 + np.arange(len(rule.own))
    sizes = np.array([len(one.scores) for one in sets])
    edges = np.concatenate([one.edges for one in sets])
    size, first = nearest.picks(sizes[which]), nearest.picks((np.cumsum(sizes) - sizes)[which])
    below = size * 0  # a binary search for the number of edges below the score
    for power in reversed(range(int(sizes.max()).bit_length())):
        tried = (below + 2**power).op("Min", size)
        below = (score > (first + tried - 1).picks(edges)).op("Where", tried, below)
    clump = rule.calibration.clump
    p_value = (size - below + clump).cast(np.float64) / (size + clump).cast(np.float64)
    thresholds = np.array([one.threshold for one in sets])
    return score > nearest.picks(thresholds[which]), score, p_value
