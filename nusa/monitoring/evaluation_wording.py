"""The sentences of an evaluation: how a model did, and which of several is better."""

from nusa.monitoring.metrics import HEADLINE, METRICS, Figures
from nusa.support.errors import format_names

SIGNIFICANCE_LEVEL = 0.05
MIN_RATE_FACTOR = 1.5  # a real false-alarm rate this many times the setting is worth a warning
METRIC_NAMES = {
    "accuracy": "accuracy",
    "false_alarm_rate": "false-alarm rate",
    "caught": "true positive rate",
    "auroc": "AUROC",
    "macro_f1": "macro F1",
}


def describe_model(figures: Figures) -> list[str]:
    """Return a sentence on a model's known samples, and one on its unknown samples."""
    known = "No sample is of a known class."
    if figures["known_rows"]:
        flagged = (
            f"{figures['false_alarm_rate']:.1%} are flagged, at a setting of "
            f"{100 * figures['false_alarm_setting']:g}%."
        )
        right = f"{figures['accuracy']:.1%} have the right nearest class and "
        has_choice = len(_known_classes(figures)) > 1
        known = f"Of {figures['known_rows']:,} known samples, {right * has_choice}{flagged}"
    unknown = "No sample is unknown, so this does not show how many would be caught."
    if figures["unknown_rows"]:
        unknown = (
            f"Of {figures['unknown_rows']:,} unknown samples, {figures['caught']:.1%} are caught."
        )
    return [known, unknown]


def describe_comparison(comparison: Figures, models: list[Figures]) -> str:
    """Return which of two models is better, how surely, and what speaks for the other."""
    leader = comparison["model"]
    other = comparison["against"]
    headline = comparison["differences"][HEADLINE]
    ours, theirs = headline["values"]
    low, high = (100 * end for end in headline["interval"])
    p_value = headline["p_value"]
    if p_value <= SIGNIFICANCE_LEVEL:
        opening = f"{leader} is better than {other}."
    elif ours > theirs:
        opening = f"{leader} is ahead of {other}, but that may be chance."
    else:
        opening = f"{leader} and {other} are tied."
    sentences = [
        opening,
        f"It gives the right answer for {ours:.1%} of the same {headline['rows']:,} samples, "
        f"against {theirs:.1%} (95% interval of the difference: {low:+z.1f} to {high:+z.1f} "
        f"points; {format_p_value(p_value)}).",
    ]
    if ours == theirs:
        sentences[1] = f"Each gives the right answer for {ours:.1%} of the samples."
    if advantages := _advantages_of_other(comparison["differences"]):
        sentences.append(f"{other} has a significantly better {' and '.join(advantages)}.")
    classes = {figures["model"]: _known_classes(figures) for figures in models}
    for name, rest in ((leader, other), (other, leader)):
        if extra := [label for label in classes[name] if label not in classes[rest]]:
            sentences.append(
                f"Only {name} knows {format_names(extra)}; for {rest}, the right answer there is "
                "to flag the sample."
            )
    if classes[leader] != classes[other] and comparison["differences"]["macro_f1"] is None:
        sentences.append("Their macro F1s are means over different classes, and do not compare.")
    return " ".join(sentences)


def describe_caveats(figures: Figures, expected_rate: tuple[float, float]) -> list[str]:
    """Return what a reader must know of a model's figures, given its own interval for its rate."""
    caveats = []
    if figures["known_rows"]:
        lowest, _ = figures["intervals"]["false_alarm_rate"]
        is_large = figures["false_alarm_rate"] >= MIN_RATE_FACTOR * figures["false_alarm_setting"]
        if is_large and lowest > expected_rate[1]:
            caveats.append(
                f"{figures['model']} flags more known samples than its setting explains, so they "
                "differ from those that calibrated it. Calibrate it on recent known samples."
            )
    if figures["problems"]:
        caveats.append(
            f"{figures['model']} could not score {figures['problems']:,} sample(s), which are left "
            "out of its figures."
        )
    return caveats


def format_p_value(p_value: float) -> str:
    """Return "p = 0.03", or "p < 0.001"."""
    smallest = 0.001
    return f"p < {smallest}" if p_value < smallest else f"p = {p_value:.2g}"


def _known_classes(figures: Figures) -> list[str]:
    return [str(entry["class"]) for entry in figures["by_class"] if entry["kind"] == "known"]


def _advantages_of_other(differences: Figures) -> list[str]:
    names = []
    for key, name in METRIC_NAMES.items():
        entry = differences[key]
        is_significant = entry and entry["p_value"] <= SIGNIFICANCE_LEVEL
        if is_significant and (entry["difference"] < 0) == METRICS[key].higher_is_better:
            names.append(name)
    return names
