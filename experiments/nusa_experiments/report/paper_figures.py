"""The four figures of the NuSA paper."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from nusa.data.classes import ClassSplit
from nusa.io.options import format_list
from nusa.pages.names import abridge, shorten
from nusa.support.arrays import Array
from nusa.support.errors import format_count
from nusa_experiments.evaluation.metrics import GRID
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import Study
from nusa_experiments.paper.claims import FIGURE_2_SPLITS, NETWORKS, PAPER_SPLIT, is_cifar
from nusa_experiments.report import style
from nusa_experiments.report.style import Curves, MethodStyles, MissingFigure, ReportFigure

if TYPE_CHECKING:
    from nusa_experiments.paper.null_noise import NullNoise

ACCURACY_LABEL = "Accuracy on known classes"
ERROR_BAR_OFFSETS = {"nusa": -0.08, "plain": 0.08}  # along the x axis, so that both can be seen
MIN_ACCURACY_RANGE = 0.04  # of the y axis, so that a tiny difference does not look large

N_BINS = 40
TAIL_SHARE = 0.005  # of the scores; at each end they are clipped into the outermost bin
# Scores are skewed if half of them lie within these shares of their range.
MIN_SPREAD_OF_OUTER_HALF = 2 / N_BINS
MIN_SPREAD_OF_MIDDLE_HALF = 0.12
HISTOGRAM_COLOURS = {"known": style.BLUE, "unknown": style.ORANGE}
HISTOGRAM_OPACITY = 0.6


def figure_1(example: "NullNoise") -> Figure:
    """Show an image, noise from the null space of a network's first layer, and their sum."""
    figure = style.new_figure(height=1.95)
    figure.set_layout_engine("constrained", rect=(0, 0, 1, 0.95))  # square images crowd the titles
    image_score, sum_score = example.scores
    panels = {
        f"Image\nscore {image_score:.3f}": example.image,
        "Null-space\nnoise": example.noise,
        f"Sum\nscore {sum_score:.3f}": example.image + example.noise,
    }
    for axes, (title, pixels) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow((pixels + 0.5).clip(0, 1), interpolation="nearest")  # pixels are centred on 0
        axes.set_title(title)
        axes.set_axis_off()
    dataset_name = example.source.partition(", at most")[0]
    figure.supxlabel(
        f"Both are classified as {shorten(example.label)}; no logit moves\n"
        f"by more than {example.logit_change:.0e}. Clipped for display only.\n"
        f"{shorten(dataset_name, max_length=50)}",
        fontsize=7,
    )
    return figure


def figure_2(study: Study, styles: MethodStyles) -> ReportFigure | MissingFigure:
    """Plot the accuracy with and without NuSA against the number of known classes."""
    title = "Accuracy with and without NuSA"
    splits_by_size = {
        size: list(splits)[:FIGURE_2_SPLITS]
        for size, splits in groupby(study.common_splits(NETWORKS), key=len)
    }
    if not splits_by_size:
        command = study.command_to_extend(
            "--all", "--first", str(FIGURE_2_SPLITS), "--methods", ",".join(NETWORKS)
        )
        return MissingFigure(title=title, command=command)

    accuracies = {
        method: [
            study.metric_by_split(method, splits, "accuracy") for splits in splits_by_size.values()
        ]
        for method in NETWORKS
    }
    sizes = list(splits_by_size)
    n_splits = sum(len(splits) for splits in splits_by_size.values())
    if len(sizes) > 1:
        figure = _plot_accuracy_lines(accuracies, sizes, styles)
        caption = (
            f"Mean and standard deviation over the first {FIGURE_2_SPLITS} class splits, or fewer, "
            f"for each number of known classes: {format_count(n_splits, 'class split')} in all."
        )
    else:
        figure = _plot_accuracy_bars({name: each[0] for name, each in accuracies.items()}, styles)
        caption = f"On one class split with {sizes[0]} known classes."
        if n_splits > 1:
            caption = (
                f"Mean and standard deviation over the first {n_splits} class splits with "
                f"{sizes[0]} known classes."
            )
    return ReportFigure(
        name="figure2-accuracy",
        title=title,
        caption=f"{caption} λ = 0 is plain: the same network, trained without NuSA's term.",
        figure=figure,
        paper_number=2,
    )


def _plot_accuracy_lines(
    accuracies: Mapping[str, Sequence[Array]], sizes: Sequence[int], styles: MethodStyles
) -> Figure:
    """Draw a line for each method, from its class splits' accuracies at each of `sizes`."""
    figure = style.new_figure(height=2.2)
    axes = figure.subplots()
    lines = []
    for method, by_size in accuracies.items():
        line, _caps, _bars = axes.errorbar(
            x=np.array(sizes) + ERROR_BAR_OFFSETS[method],
            y=[values.mean() for values in by_size],
            yerr=[_standard_deviation(values) for values in by_size],
            capsize=2,
            elinewidth=0.8,
            **styles.line_with_marker(method),
        )
        lines.append(line)
    axes.set_ylabel(ACCURACY_LABEL)
    style.set_known_classes_axis(axes, sizes)
    _widen_y_axis(axes, min_range=MIN_ACCURACY_RANGE)
    style.add_legend(figure, lines, styles.labels(accuracies))
    return figure


def _plot_accuracy_bars(accuracies: Mapping[str, Array], styles: MethodStyles) -> Figure:
    """Draw a bar for each method, with its value: one number of known classes makes no line."""
    figure = style.new_figure(height=1.1)
    axes = figure.subplots()
    means = [values.mean() for values in accuracies.values()]
    axes.barh(
        styles.labels(accuracies),
        means,
        xerr=[_standard_deviation(values) for values in accuracies.values()],
        color=style.SKY_BLUE,
        error_kw={"elinewidth": 0.8},
    )
    axes.set(xlabel=ACCURACY_LABEL, xlim=(0, 1))
    axes.invert_yaxis()
    values_axis = axes.secondary_yaxis("right")
    values_axis.set_ticks(range(len(means)), [f"{mean:.3f}" for mean in means])
    return figure


def _standard_deviation(values: Array) -> float:
    return values.std(ddof=1) if len(values) > 1 else np.nan


def _widen_y_axis(axes: Axes, min_range: float) -> None:
    low, high = axes.get_ylim()
    padding = (min_range - (high - low)) / 2
    if padding > 0:
        axes.set_ylim(low - padding, high + padding)


def figure_3(
    study: Study, ranking: Ranking | None, methods: Sequence[str], styles: MethodStyles
) -> ReportFigure | MissingFigure:
    """Plot mean ROC and precision-recall curves, with about half of the classes known.

    The figure shows `methods`. The page also gets the curves of all other methods.
    """
    title = "Mean ROC and precision-recall curves"
    n_classes = len(study.classes.values)
    if ranking is None:
        n_known = max(2, n_classes // 2)
        command = study.command_to_extend(
            "--n-known", str(n_known), "--methods", format_list(study.settings)
        )
        return MissingFigure(title=title, command=command)

    n_known = min(map(len, ranking.splits), key=lambda size: abs(size - n_classes / 2))
    splits = [split for split in ranking.splits if len(split) == n_known]
    best_first = Ranking(study, splits, ranking.compared_methods).methods
    curves = {method: _mean_curves(study, method, splits) for method in best_first}
    plotted = [method for method in best_first if method in methods]

    figure = style.new_figure(height=4.8)
    roc_axes, pr_axes = figure.subplots(2)
    lines = []
    for method in plotted:
        lines += roc_axes.plot(GRID, curves[method].true_positive_rate, **styles.line(method))
        pr_axes.plot(GRID, curves[method].precision, **styles.line(method))
    roc_axes.plot([0, 1], [0, 1], color="#CCCCCC", linewidth=0.6, zorder=0)  # chance
    roc_axes.set(
        xlabel="False positive rate", ylabel="True positive rate", xlim=(0, 1), ylim=(0, 1.01)
    )
    pr_axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(None, 1.01))
    labels = [
        f"{label} ({curves[method].auroc:.3f})"
        for method, label in zip(plotted, styles.labels(plotted), strict=True)
    ]
    style.add_legend(figure, lines, labels)

    caption = (
        f"Means over {format_count(len(splits), 'class split')} with {n_known} known classes. "
        "Unknown samples are the positives. In brackets: the mean AUROC on these class splits."
    )
    if len(plotted) < len(curves):
        caption += " The downloads show the methods that are ticked when the page opens."
    return ReportFigure(
        name="figure3-curves",
        title=title,
        caption=caption,
        figure=figure,
        paper_number=3,
        curves=curves,
    )


def _mean_curves(study: Study, method: str, splits: Sequence[ClassSplit]) -> Curves:
    """Return a method's curves, averaged over the seeds and then over the class splits."""
    roc_curves = []
    pr_curves = []
    for split in splits:
        results = study.by_method[method][split]
        roc_curves.append(np.mean([result.evaluation.roc for result in results], axis=0))
        pr_curves.append(np.mean([result.evaluation.pr for result in results], axis=0))
    return Curves(
        auroc=study.metric_by_split(method, splits, "auroc").mean(),
        true_positive_rate=np.mean(roc_curves, axis=0),
        precision=np.mean(pr_curves, axis=0),
    )


def figure_4(
    study: Study, methods: Sequence[str], styles: MethodStyles
) -> ReportFigure | MissingFigure:
    """Plot histograms of the scores on one class split.

    The figure shows those of `methods` whose scores are stored, or failing that, any method's.
    """
    title = "Scores of known and unknown samples"
    split = _split_with_scores(study)
    if split is None:
        suggested = PAPER_SPLIT if is_cifar(study) else min(study.results).split
        known = format_list(study.classes.label_texts(suggested))
        command = study.command_to_extend("--known", known, "--methods", format_list(study.methods))
        return MissingFigure(title=title, command=command)

    with_scores = [method for method in study.methods if study.raw_scores(method, split)]
    plotted = [method for method in with_scores if method in methods] or with_scores
    n_columns = min(2, len(plotted))
    n_rows = math.ceil(len(plotted) / n_columns)
    height = 0.7 + 0.78 * n_rows
    if n_rows == 1:
        height += 0.6  # room for the y label
    figure = style.new_figure(height)
    is_unknown = study.unknown_mask(split)
    labels = styles.labels(plotted, max_length=20)
    for index, method in enumerate(plotted):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        first_seed_scores = study.raw_scores(method, split)[0]
        _plot_histograms(axes, labels[index], first_seed_scores, is_unknown)
        is_bottom_panel = index >= len(plotted) - n_columns
        axes.tick_params(labelbottom=is_bottom_panel)
    figure.supylabel("Share of samples", fontsize=8)
    patches = [
        Patch(color=colour, alpha=HISTOGRAM_OPACITY) for colour in HISTOGRAM_COLOURS.values()
    ]
    style.add_legend(figure, patches, list(HISTOGRAM_COLOURS))

    known_names = abridge([study.classes.name_of[label] for label in split])
    return ReportFigure(
        name="figure4-histograms",
        title=title,
        caption=(
            f"Known classes: {known_names}; first seed. Scores are scaled to [0, 1], and higher is "
            f"more outlying. The lowest and the highest {TAIL_SHARE:.1%} are clipped into the "
            "outermost bins. Skewed scores are on a logarithmic scale, marked (log)."
        ),
        figure=figure,
        paper_number=4,
    )


def _split_with_scores(study: Study) -> ClassSplit | None:
    """Return the paper's class split if it has stored scores, or else the one with the most."""
    n_results = Counter(
        job.split for job, result in study.results.items() if result.scores is not None
    )
    if is_cifar(study) and PAPER_SPLIT in n_results:
        return PAPER_SPLIT
    return max(n_results, key=lambda split: n_results[split], default=None)


def _plot_histograms(axes: Axes, name: str, scores: Array, is_unknown: Array) -> None:
    scaled, is_logarithmic = scale_for_histogram(scores)
    edges = np.linspace(0, 1, N_BINS + 1)
    groups = {"known": scaled[~is_unknown], "unknown": scaled[is_unknown]}
    for group, values in groups.items():
        counts, _ = np.histogram(values, edges)
        axes.stairs(
            counts / len(values),
            edges,
            fill=True,
            color=HISTOGRAM_COLOURS[group],
            alpha=HISTOGRAM_OPACITY,
            linewidth=0,
        )
    axes.set_title(f"{name} (log)" if is_logarithmic else name, pad=2)
    axes.set(xlim=(0, 1), xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"], yticks=[])
    axes.spines["left"].set_visible(False)


def scale_for_histogram(scores: Array) -> tuple[Array, bool]:
    """Return the scores scaled to [0, 1], and whether the scale is logarithmic.

    So that extreme scores do not squeeze the rest into one bin, the tails are clipped, and skewed
    scores of one sign are replaced by their logarithm. The order of the scores is kept.
    """
    quantiles = [TAIL_SHARE, 0.25, 0.5, 0.75, 1 - TAIL_SHARE]
    low, lower_quartile, median, upper_quartile, high = np.quantile(scores, quantiles)
    scores = scores.clip(low, high)
    is_skewed = min(median - low, high - median) < MIN_SPREAD_OF_OUTER_HALF * (
        high - low
    ) or upper_quartile - lower_quartile < MIN_SPREAD_OF_MIDDLE_HALF * (high - low)
    has_one_sign = low > 0 or high < 0
    is_logarithmic = bool(is_skewed and has_one_sign)
    if is_logarithmic:
        scores = np.sign(scores) * np.log(np.abs(scores))
    return (scores - scores.min()) / (np.ptp(scores) or 1), is_logarithmic
