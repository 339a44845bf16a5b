"""The report's figures that the paper does not have."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, NullFormatter, PercentFormatter

from nusa.io.options import format_list
from nusa.pages.names import shorten_all
from nusa.support.arrays import Array
from nusa_experiments.evaluation.ablation import ParameterEffect
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.report import style
from nusa_experiments.report.style import MethodStyles, MissingFigure, ReportFigure
from nusa_experiments.report.unknown_classes import UnknownClassResults

NUSA_METHODS = ("nusa", "nusa-plus", "nusa-kernel", "nusa-auto")
MAX_CLASSES_SHOWN = 15
MAX_PREDICTED_CLASSES_SHOWN = 10
MAX_CLASS_NAME_LENGTH = 26  # characters
CLASS_NAME_SIZE = 6  # points
CHARACTER_WIDTH = 0.05  # inches, at that size
MAX_TIME_TICKS = 3
MIN_SECONDS_SHOWN = 1e-3  # a logarithmic axis has no zero


def auroc_by_known_classes(
    ranking: Ranking, methods: Sequence[str], styles: MethodStyles
) -> ReportFigure | MissingFigure:
    """Plot the mean AUROC of `methods` against the number of known classes."""
    study = ranking.study
    title = "AUROC against the number of known classes"
    splits_by_size = {size: list(splits) for size, splits in groupby(ranking.splits, key=len)}
    sizes = list(splits_by_size)
    if len(sizes) == 1:
        command = study.command_to_extend(
            "--all", "--sample", "20", "--methods", format_list(study.methods)
        )
        return MissingFigure(title=title, command=command)

    figure = style.new_figure(height=2.6)
    axes = figure.subplots()
    lines = []
    for method in methods:
        means = [
            study.metric_by_split(method, splits_by_size[size], "auroc").mean() for size in sizes
        ]
        lines += axes.plot(sizes, means, **styles.line_with_marker(method))
    axes.set_ylabel("Mean AUROC")
    style.set_known_classes_axis(axes, sizes)
    style.add_legend(figure, lines, styles.labels(methods))
    return ReportFigure(
        name="auroc-by-known",
        title=title,
        caption="Means over the class splits that all methods have.",
        figure=figure,
    )


def auroc_and_cost(ranking: Ranking, styles: MethodStyles) -> ReportFigure:
    """Plot each method's mean AUROC and its CPU time, in two panels."""
    # Each method has a line of its own: a scatter plot would need a legend too long to read.
    methods = ranking.methods
    figure = style.new_figure(height=0.65 + style.TEXT_LINE_HEIGHT * len(methods))
    auroc_axes, time_axes = figure.subplots(1, 2, sharey=True)
    for y, method in enumerate(methods):
        colour = "black" if method in NUSA_METHODS else style.BLUE
        auroc_axes.plot(ranking.mean(method), y, "o", color=colour)
        time_axes.plot(max(ranking.seconds(method), MIN_SECONDS_SHOWN), y, "o", color=colour)

    auroc_axes.set_yticks(range(len(methods)), styles.labels(methods, max_length=18))
    auroc_axes.set(xlabel="Mean AUROC", ylim=(len(methods) - 0.5, -0.5))
    auroc_axes.margins(x=0.1)
    auroc_axes.locator_params("x", nbins=3)
    time_axes.set(xscale="log", xlabel="CPU time (s)")
    _tick_powers_of_ten(time_axes)
    for axes in (auroc_axes, time_axes):
        axes.grid(**style.GRID_LINES)
    return ReportFigure(
        name="auroc-by-cost",
        title="AUROC and CPU time",
        caption=(
            "The time to fit and score one class split, including work that is shared with other "
            "methods."
        ),
        figure=figure,
    )


def _tick_powers_of_ten(axes: Axes) -> None:
    """Widen a logarithmic x axis to whole powers of ten, and label a few of them."""
    log_low, log_high = np.log10(axes.get_xlim())
    lowest = math.floor(log_low)
    highest = math.ceil(log_high)
    step = 1 + (highest - lowest) // MAX_TIME_TICKS
    axes.set_xlim(10.0**lowest, 10.0**highest)
    axes.set_xticks(10.0 ** np.arange(highest, lowest - 1, -step))
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def unknown_classes(ranking: Ranking, results: UnknownClassResults) -> ReportFigure:
    """Plot the AUROC on the hardest unknown classes, and the classes they are predicted as."""
    names = shorten_all(ranking.study.description.unknown_names, MAX_CLASS_NAME_LENGTH)
    hardest = results.hardest_first()[:MAX_CLASSES_SHOWN]
    height = 1.0 + 0.17 * len(hardest)
    caption = results.caption
    if results.confusion is None:
        figure = style.new_figure(height)
        auroc_axes = figure.subplots()
    else:
        names_height = CHARACTER_WIDTH * max(map(len, names))
        figure = style.new_figure(height + 0.4 + names_height)  # with room for the colour bar
        auroc_axes, confusion_axes = figure.subplots(1, 2, sharey=True, width_ratios=(1, 2))
        _plot_confusion(confusion_axes, results.confusion[hardest], names)
        caption += " A cell is white if no class split has that pair."
        if len(ranking.study.classes.values) > MAX_PREDICTED_CLASSES_SHOWN:
            caption += f" At most {MAX_PREDICTED_CLASSES_SHOWN} known classes are shown."

    positions = range(len(hardest))
    auroc_axes.plot(results.auroc[hardest], positions, "o", color="black")
    auroc_axes.set_yticks(positions, [names[index] for index in hardest], size=CLASS_NAME_SIZE)
    auroc_axes.set(xlabel="AUROC", ylabel="Unknown class", ylim=(len(hardest) - 0.5, -0.5))
    auroc_axes.margins(x=0.15)
    auroc_axes.locator_params("x", nbins=3)
    auroc_axes.tick_params("x", labelrotation=90)  # the panel is narrow
    auroc_axes.grid(axis="y", **style.GRID_LINES)
    return ReportFigure(
        name="unknown-classes",
        title="The hardest unknown classes",
        caption=caption,
        figure=figure,
    )


def _plot_confusion(axes: Axes, confusion: Array, class_names: Sequence[str]) -> None:
    """Draw some columns of a confusion matrix: first those with its top rows' largest shares."""
    shares = np.nan_to_num(confusion, nan=-1)  # -1: the class is never known
    largest_share = shares.max(axis=0)
    candidates = dict.fromkeys([*shares.argmax(axis=1), *np.argsort(-largest_share)])
    most_predicted = list(candidates)[:MAX_PREDICTED_CLASSES_SHOWN]
    columns = sorted(column for column in most_predicted if largest_share[column] >= 0)
    image = axes.imshow(confusion[:, columns], cmap="cividis", vmin=0, vmax=1, aspect="auto")
    labels = [class_names[column] for column in columns]
    axes.set_xticks(range(len(columns)), labels, rotation=90, size=CLASS_NAME_SIZE)
    axes.set_xlabel("Predicted class")
    axes.tick_params(left=False)
    axes.figure.colorbar(
        image, location="top", label="Share of samples", format=PercentFormatter(xmax=1)
    )


def ablation(ranking: Ranking, effects: Sequence[ParameterEffect]) -> ReportFigure:
    """Plot the AUROC and accuracy at each parameter value, a row of panels for each parameter."""
    n_values = [len(effect.variants) + 1 for effect in effects]
    figure = style.new_figure(
        height=0.5 + style.TEXT_LINE_HEIGHT * sum(n_values) + 0.3 * len(effects)
    )
    panels = figure.subplots(
        len(effects), 2, sharex="col", sharey="row", height_ratios=n_values, squeeze=False
    )
    for (auroc_axes, accuracy_axes), effect in zip(panels, effects, strict=True):
        labels = _value_labels(ranking, effect)
        _plot_variants(auroc_axes, ranking, list(labels), "auroc", unchanged=effect.method)
        _plot_variants(accuracy_axes, ranking, list(labels), "accuracy", unchanged=effect.method)
        auroc_axes.set_yticks(range(len(labels)), list(labels.values()))
        auroc_axes.set_ylim(len(labels) - 0.4, -0.6)
        auroc_axes.set_title(f"{effect.method}: {effect.parameter}", loc="left", pad=2)
    auroc_axes, accuracy_axes = panels[-1]
    auroc_axes.set_xlabel("Mean AUROC")
    accuracy_axes.set_xlabel("Mean accuracy")
    return ReportFigure(
        name="ablation",
        title="Ablation, one parameter at a time",
        caption=(
            f"{ranking.describe_averaging()} A line shows the range over the seeds. "
            "Black is the unchanged method."
        ),
        figure=figure,
    )


def _value_labels(ranking: Ranking, effect: ParameterEffect) -> dict[str, str]:
    """Return the parameter's value for the method and each variant; numbers in ascending order."""
    names = [effect.method, *effect.variants]
    # The setting "revision" is stored only if it is above 1.
    values = {name: ranking.study.settings[name].get(effect.parameter, 1) for name in names}
    if all(isinstance(value, int | float) for value in values.values()):
        names.sort(key=lambda name: values[name])
    labels = shorten_all([str(values[name]) for name in names], max_length=14)
    return dict(zip(names, labels, strict=True))


def _plot_variants(
    axes: Axes, ranking: Ranking, methods: Sequence[str], metric: str, unchanged: str
) -> None:
    """Draw each method's mean as a dot, and the range of its seeds' means as a line."""
    methods_with_metric = [method for method in methods if ranking.has_metric(method, metric)]
    for y, method in enumerate(methods_with_metric):
        per_seed = defaultdict(list)
        for split in ranking.splits:
            for result in ranking.study.by_method[method][split]:
                per_seed[result.job.seed].append(result.evaluation.metrics[metric])
        seed_means = [np.mean(values) for values in per_seed.values()]
        colour = "black" if method == unchanged else style.BLUE
        axes.plot([min(seed_means), max(seed_means)], [y, y], color=colour)
        axes.plot(ranking.mean(method, metric), y, "o", color=colour)
    axes.grid(**style.GRID_LINES)
    axes.margins(x=0.1)
    axes.locator_params("x", nbins=3)
