"""evaluation.html: one page that needs no other file."""

from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from nusa.monitoring.evaluation_wording import describe_model, format_p_value
from nusa.monitoring.metrics import METRICS, Figures
from nusa.monitoring.outcomes import Mistake, MistakeKind, Outcomes, describe_key
from nusa.monitoring.thumbnails import image_url
from nusa.pages.rendering import COLOURS, page_environment
from nusa.pages.tables import Cell, Column, Estimate, Table
from nusa.support.arrays import Array

if TYPE_CHECKING:
    from nusa.monitoring.evaluation import Evaluation

# The false-alarm axis shows the square root of the rate, which spreads out the small ones.
CURVE_RATES = np.linspace(0, 1, 201) ** 2
RATE_TICKS = (0, 0.01, 0.05, 0.1, 0.2, 0.5, 1)
TPR_TICKS = (0, 0.2, 0.4, 0.6, 0.8, 1)
PLOT_LEFT, PLOT_TOP, PLOT_WIDTH, PLOT_HEIGHT = 52, 10, 290, 240
MAX_MATRIX_CLASSES = 30  # with more, the page lists the largest cells of the confusion matrix
MAX_CONFUSIONS_LISTED = 30
MAX_TEXT_SHOWN = 300  # characters
THUMBNAIL_SIDE = 200  # pixels
UNKNOWN_TITLE = "(unknown)"
SAMPLES = Column("rows", "Samples", number_format=",d")
CLASS_TABLES = (  # the name, the first column's title, the metrics and the caption of each
    ("known", "Known", ("false_alarm_rate", "accuracy"), "By the samples' own labels."),
    ("unknown", "Unknown", ("caught", "auroc"), "Each AUROC is against all known samples."),
)


class ModelDetails(NamedTuple):
    """What the page shows of a model besides its figures."""

    curve: Array | None  # the true positive rate at each of `CURVE_RATES`
    mistakes: dict[MistakeKind, list[Mistake]]
    has_groups: bool
    per_class: bool

    @classmethod
    def from_outcomes(cls, outcomes: Outcomes) -> Self:
        """Return the details, which do not grow with the number of samples."""
        known = np.sort(outcomes.score[outcomes.is_known])[::-1]
        unknown = np.sort(outcomes.score[outcomes.is_unknown])
        curve = None
        if len(known) and len(unknown):
            # With k false alarms allowed, the threshold is the (k + 1)-th largest known score.
            thresholds = np.append(known, -np.inf)[(CURVE_RATES * len(known)).astype(int)]
            curve = 1 - unknown.searchsorted(thresholds, side="right") / len(unknown)
        return cls(
            curve=curve,
            mistakes=outcomes.mistakes,
            has_groups=outcomes.groups is not None,
            per_class=outcomes.calibrator.per_class,
        )


def render(evaluation: "Evaluation", details: Sequence[ModelDetails], day: date) -> str:
    """Return the page of an evaluation."""
    models = [
        _model_section(figures, each, COLOURS[number % len(COLOURS)])
        for number, (figures, each) in enumerate(zip(evaluation.models, details, strict=True))
    ]
    has_groups = any(each.has_groups for each in details)
    template = page_environment(__package__).get_template("evaluation.html")
    return template.render(
        evaluation=evaluation,
        day=day.isoformat(),
        models=models,
        overview=_overview(evaluation.models, has_groups),
        comparisons=[(each, _comparison(each)) for each in evaluation.comparisons],
        plot={"x": _x, "y": _y, "x_ticks": RATE_TICKS, "y_ticks": TPR_TICKS},
        per_class=any(each.per_class for each in details),
        describe_key=describe_key,
        thumbnail=lambda source: image_url(source, THUMBNAIL_SIDE),
        max_text=MAX_TEXT_SHOWN,
    )


def _x(false_alarm_rate: float) -> float:
    return round(PLOT_LEFT + PLOT_WIDTH * false_alarm_rate**0.5, 1)


def _y(tpr: float) -> float:
    return round(PLOT_TOP + PLOT_HEIGHT * (1 - tpr), 1)


def _model_section(figures: Figures, details: ModelDetails, colour: str) -> dict[str, Any]:
    points = ""
    if details.curve is not None:
        pairs = zip(CURVE_RATES.tolist(), details.curve.tolist(), strict=True)
        points = " ".join(f"{_x(rate)},{_y(tpr)}" for rate, tpr in pairs)
    classes = [str(entry["class"]) for entry in figures["by_class"] if entry["kind"] == "known"]
    names = [*classes, UNKNOWN_TITLE]
    is_small = len(classes) <= MAX_MATRIX_CLASSES
    return {
        "figures": figures,
        "summary": " ".join(describe_model(figures)),
        "colour": colour,
        "points": points,
        "by_class": _by_class(figures),
        "by_setting": _by_setting(figures),
        "matrix": list(zip(names, figures["confusion"], strict=True)) if is_small else None,
        "confusions": None if is_small else _largest_confusions(names, figures["confusion"]),
        "mistakes": details.mistakes,
    }


def _estimates(figures: Figures) -> dict[str, Cell]:
    """Return the metrics that apply, each with its interval."""
    intervals = figures["intervals"]
    return {key: Estimate(figures[key], *ends) for key, ends in intervals.items() if ends}


def _metric_column(key: str, marks_best: bool = False) -> Column:
    metric = METRICS[key]
    number_format = ".3f" if key in ("auroc", "macro_f1") else ".1%"
    if not marks_best:
        return Column(key, metric.title, number_format=number_format)
    best: Any = "highest" if metric.higher_is_better else "lowest"
    return Column(key, metric.title, number_format=number_format, best=best)


def _with_values(columns: Sequence[Column], rows: Sequence[Figures]) -> list[Column]:
    return [each for each in columns if any(row.get(each.key) is not None for row in rows)]


def _overview(models: Sequence[Figures], has_groups: bool) -> Table:
    rows = [{"model": each["model"], "rows": each["rows"], **_estimates(each)} for each in models]
    # Figures of models that know different classes are not of the same samples.
    is_comparable = len({(each["known_rows"], each["unknown_rows"]) for each in models}) == 1
    columns = [
        Column("model", "Model"),
        *(_metric_column(key, is_comparable) for key in METRICS),
        SAMPLES,
    ]
    if len(models) == 1:  # a row for each metric fits on a phone
        estimates = _estimates(models[0])
        rows = [{"metric": METRICS[key].title, "value": estimates[key]} for key in estimates]
        columns = [Column("metric", "Metric"), Column("value", "Value", number_format=".3f")]
    dependence = "allow for the groups" if has_groups else "take the samples as independent"
    return Table(
        name="models",
        caption=f"The 95% intervals in brackets {dependence}.",
        columns=_with_values(columns, rows),
        rows=rows,
        notes=["They say nothing of other unknown classes than these."],
    )


def _comparison(comparison: Figures) -> Table:
    rows = [
        {
            "metric": METRICS[key].title,
            "first": entry["values"][0],
            "second": entry["values"][1],
            "difference": Estimate(entry["difference"], *entry["interval"]),
            "p_value": format_p_value(entry["p_value"]),
            "rows": entry["rows"],
        }
        for key, entry in comparison["differences"].items()
        if entry
    ]
    return Table(
        name="comparison",
        caption="Each metric is compared on the samples that it applies to under both models.",
        columns=[
            Column("metric", "Metric"),
            Column("difference", "Difference", number_format="+.3f"),
            Column("p_value", "Paired test"),
            Column("first", "First", number_format=".3f"),
            Column("second", "Second", number_format=".3f"),
            SAMPLES,
        ],
        rows=rows,
    )


def _by_class(figures: Figures) -> list[Table]:
    """Return a table of the known classes, and one of any unknown classes and OOD sets."""
    tables = []
    for name, title, keys, caption in CLASS_TABLES:
        rows = [
            {
                "class": f"{entry['class']}{' (OOD set)' * (entry['kind'] == 'ood')}",
                "rows": entry["rows"],
                "auroc": entry["auroc"],
                **_estimates(entry),
            }
            for entry in figures["by_class"]
            if (entry["kind"] == "known") == (name == "known")
        ]
        columns = [Column("class", title), *map(_metric_column, keys), SAMPLES]
        if rows:
            columns = _with_values(columns, rows)
            tables.append(Table(name=name, caption=caption, columns=columns, rows=rows))
    return tables


def _by_setting(figures: Figures) -> Table:
    def title(setting: float) -> str:
        return f"{setting:g}" + " (its own)" * (setting == figures["false_alarm_setting"])

    rows = [entry | {"setting": title(entry["setting"])} for entry in figures["by_setting"]]
    columns = [Column("setting", "Setting"), *map(_metric_column, ("false_alarm_rate", "caught"))]
    return Table(
        name="settings",
        caption="What predict flags of these samples with each value of --false-alarm.",
        columns=_with_values(columns, rows),
        rows=rows,
        notes=["Rates that the model's calibration cannot give are left out."],
    )


def _largest_confusions(names: Sequence[str], confusion: list[list[int]]) -> Table:
    counts = np.array(confusion)
    totals = counts.sum(axis=1)
    np.fill_diagonal(counts, 0)
    largest = np.argsort(-counts, axis=None, kind="stable")[:MAX_CONFUSIONS_LISTED]
    rows = [
        {
            "label": names[row],
            "answer": names[column],
            "rows": int(counts[row, column]),
            "share": float(counts[row, column] / totals[row]),
        }
        for row, column in zip(*np.unravel_index(largest, counts.shape), strict=True)
        if counts[row, column]
    ]
    return Table(
        name="confusions",
        caption="The largest cells off the diagonal. evaluation.json has the whole matrix.",
        columns=[
            Column("label", "Label", wraps=True),
            Column("answer", "Answer", wraps=True),
            SAMPLES,
            Column("share", "Of the label", number_format=".0%"),
        ],
        rows=rows,
    )
