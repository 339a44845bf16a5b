"""The paper's four figures."""

from collections import Counter
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from nusa.io.options import format_list
from nusa.support.arrays import Array
from nusa_experiments.evaluation.metrics import GRID
from nusa_experiments.evaluation.ranking import Ranking, counted
from nusa_experiments.evaluation.study import Study
from nusa_experiments.paper.claims import FIGURE_2_SPLITS, PAPER_SPLIT, is_cifar
from nusa_experiments.report import style
from nusa_experiments.report.style import Drawing, Missing, Styles

if TYPE_CHECKING:
    from nusa_experiments.paper.null_noise import NullNoise

BINS = 40
TAIL = 0.005  # this share of the scores, at each end, falls into the outermost bin


def figure_1(example: "NullNoise") -> Figure:
    figure = style.new_figure(1.95)
    figure.set_layout_engine("constrained", rect=(0, 0, 1, 0.95))  # square images crowd the titles
    panels = {
        f"Image\nscore {example.scores[0]:.3f}": example.image,
        "Null-space\nnoise": example.noise,
        f"Sum\nscore {example.scores[1]:.3f}": example.image + example.noise,
    }
    for axes, (title, pixels) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow((pixels + 0.5).clip(0, 1), interpolation="nearest")
        axes.set_title(title)
        axes.set_axis_off()
    figure.supxlabel(
        f"Both are classified as {style.short(example.label)}; no logit moves\nby more than "
        f"{example.logit_change:.0e}. Clipped for display only.\n"
        f"{style.short(example.source.split(', at most')[0], 50)}",
        fontsize=7,
    )
    return figure


def figure_2(study: Study, styles: Styles) -> Drawing | Missing:
    title, pair = "Accuracy with and without NuSA", ("nusa", "plain")
    by_size = {k: list(g)[:FIGURE_2_SPLITS] for k, g in groupby(study.common_splits(pair), len)}
    if not by_size:
        words = "--all", "--first", str(FIGURE_2_SPLITS), "--methods", "nusa,plain"
        return Missing(title, study.supply(*words))
    figure = style.new_figure(2.2)
    axes, handles = figure.subplots(), []
    for shift, method in zip((-0.08, 0.08), pair, strict=True):
        values = [study.values(method, splits, "accuracy") for splits in by_size.values()]
        spread = [v.std(ddof=1) if len(v) > 1 else np.nan for v in values]
        places, means = np.array(list(by_size)) + shift, [v.mean() for v in values]
        look = styles.marked(method)
        handles.append(axes.errorbar(places, means, spread, capsize=2, elinewidth=0.8, **look)[0])
    axes.set(xlabel="Known classes", ylabel="Accuracy on known rows")
    style.count_axis(axes, list(by_size))
    if (span := np.ptp(axes.get_ylim())) < 0.04:  # do not blow a tiny difference up
        low, high = axes.get_ylim()
        axes.set_ylim(low - (0.04 - span) / 2, high + (0.04 - span) / 2)
    style.add_legend(figure, handles, pair)
    caption = (
        f"Mean and standard deviation over the run's first {FIGURE_2_SPLITS} splits, at most, for "
        f"each number of known classes: {counted(sum(map(len, by_size.values())), 'split')} in all."
    )
    return Drawing("figure2-accuracy", title, caption, figure, 2)


def figure_3(
    study: Study, ranking: Ranking | None, shown: list[str], styles: Styles
) -> Drawing | Missing:
    title, half = "Mean ROC and precision-recall curves", len(study.classes.values) / 2
    if ranking is None:
        names = format_list(study.settings)
        return Missing(title, study.supply("--n-known", str(max(2, int(half))), "--methods", names))
    k = min(Counter(map(len, ranking.splits)), key=lambda size: abs(size - half))
    splits = [split for split in ranking.splits if len(split) == k]
    curves = {
        method: np.mean(
            [np.mean([(r.evaluation.roc, r.evaluation.pr) for r in results[s]], 0) for s in splits],
            0,
        )
        for method in Ranking(study, splits, ranking.among).methods
        for results in [study.by_method[method]]
    }
    figure, methods = style.new_figure(4.8), [method for method in curves if method in shown]
    roc_axes, pr_axes = figure.subplots(2)
    handles = []
    for method in methods:
        handles += roc_axes.plot(GRID, curves[method][0], **styles.line(method))
        pr_axes.plot(GRID, curves[method][1], **styles.line(method))
    roc_axes.plot([0, 1], [0, 1], color="#CCCCCC", linewidth=0.6, zorder=0)
    roc_axes.set(
        xlabel="Known rows flagged", ylabel="Unknown rows flagged", xlim=(0, 1), ylim=(0, 1.01)
    )
    pr_axes.set(xlabel="Recall of unknown rows", ylabel="Precision", xlim=(0, 1), ylim=(None, 1.01))
    style.add_legend(figure, handles, methods)
    caption = f"Means over {counted(len(splits), 'split')} with {k} known classes."
    if len(methods) < len(curves):
        caption += " The downloads show the leaders and the NuSA methods."
    return Drawing("figure3-curves", title, caption, figure, 3, curves)


def figure_4(study: Study, shown: list[str]) -> Drawing | Missing:
    title = "Scores of known and unknown rows"
    kept = Counter(job.split for job, result in study.results.items() if result.scores is not None)
    if not kept:
        split = PAPER_SPLIT if is_cifar(study) else min(study.results).split
        known = format_list(study.classes.words(split))
        return Missing(
            title, study.supply("--known", known, "--methods", format_list(study.methods))
        )
    split = PAPER_SPLIT if is_cifar(study) and PAPER_SPLIT in kept else kept.most_common(1)[0][0]
    methods = [method for method in study.methods if study.raw_scores(method, split)]
    methods = [method for method in methods if method in shown] or methods
    columns = min(2, len(methods))
    rows, unknown = -(-len(methods) // columns), study.unknown_rows(split)
    figure = style.new_figure(0.7 + 0.78 * rows + 0.6 * (rows == 1))
    edges = np.linspace(0, 1, BINS + 1)
    for number, method in enumerate(methods):
        axes = figure.add_subplot(rows, columns, number + 1)
        scaled, logarithmic = legible_scale(study.raw_scores(method, split)[0])
        for side, colour in ((~unknown, style.KNOWN), (unknown, style.UNKNOWN)):
            heights = np.histogram(scaled[side], edges)[0] / side.sum()
            axes.stairs(heights, edges, fill=True, color=colour, alpha=0.6, linewidth=0)
        axes.set_title(style.short(method, 20) + " (log)" * logarithmic, pad=2)
        axes.set(xlim=(0, 1), xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"], yticks=[])
        axes.tick_params(labelbottom=number >= len(methods) - columns)
        axes.spines["left"].set_visible(False)
    figure.supylabel("Share of the rows", fontsize=8)
    patches = [Patch(color=colour, alpha=0.6) for colour in (style.KNOWN, style.UNKNOWN)]
    style.add_legend(figure, patches, ["known", "unknown"])
    caption = (
        f"Known classes: {', '.join(study.classes.name[value] for value in split)}; first seed. "
        f"Scores are scaled to [0, 1], and higher is more outlying. The outermost bins also "
        f"hold the {TAIL:.1%} beyond each end, and (log) marks scores so skewed that their "
        "logarithm is shown."
    )
    return Drawing("figure4-histograms", title, caption, figure, 4)


def legible_scale(scores: Array) -> tuple[Array, bool]:
    """Scores in [0, 1], in their order, so that extremes do not squeeze the rest into one bin."""
    low, first, median, third, high = np.quantile(scores, [TAIL, 0.25, 0.5, 0.75, 1 - TAIL])
    scores = scores.clip(low, high)
    half_in_two_bins = min(median - low, high - median) < 2 / BINS * (high - low)
    squeezed = half_in_two_bins or third - first < 0.12 * (high - low)
    logarithmic = bool(squeezed and (low > 0 or high < 0))
    if logarithmic:
        scores = np.sign(scores) * np.log(np.abs(scores))
    return (scores - scores.min()) / (np.ptp(scores) or 1), logarithmic
