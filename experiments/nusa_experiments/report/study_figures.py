"""The figures that go beyond the paper."""

from collections import defaultdict
from itertools import groupby

import numpy as np
from matplotlib.ticker import FormatStrFormatter, NullFormatter, PercentFormatter

from nusa.io.options import format_list
from nusa_experiments.evaluation.choices import choices
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.report import style
from nusa_experiments.report.style import Drawing, Missing, Styles
from nusa_experiments.report.tables import UnknownClasses

MAX_CLASSES_SHOWN = 15
NUSA_METHODS = ("nusa", "nusa-plus", "nusa-kernel")


def by_known_classes(ranking: Ranking, shown: list[str], styles: Styles) -> Drawing | Missing:
    study, title = ranking.study, "AUROC against the number of known classes"
    by_size = {k: list(group) for k, group in groupby(ranking.splits, len)}
    if len(by_size) < 2:
        words = "--all", "--sample", "20", "--methods", format_list(study.methods)
        return Missing(title, study.supply(*words))
    figure = style.new_figure(2.6)
    axes, handles = figure.subplots(), []
    for method in shown:
        means = [study.values(method, splits, "auroc").mean() for splits in by_size.values()]
        handles += axes.plot(list(by_size), means, **styles.marked(method))
    axes.set(xlabel="Known classes", ylabel="Mean AUROC")
    style.count_axis(axes, list(by_size))
    style.add_legend(figure, handles, shown)
    caption = "Means over the splits that all methods have."
    return Drawing("auroc-by-known", title, caption, figure)


def by_cost(ranking: Ranking) -> Drawing:
    """A row for each method, since a legend of many markers cannot be read."""
    methods = ranking.methods
    figure = style.new_figure(0.65 + 0.15 * len(methods))
    quality, cost = figure.subplots(1, 2, sharey=True)
    for place, method in enumerate(methods):
        colour = "black" if method in NUSA_METHODS else style.KNOWN
        quality.plot(ranking.mean(method), place, "o", color=colour)
        cost.plot(max(ranking.seconds(method), 1e-3), place, "o", color=colour)
    quality.set_yticks(range(len(methods)), [style.short(method, 18) for method in methods])
    quality.set(xlabel="Mean AUROC", ylim=(len(methods) - 0.5, -0.5))
    quality.margins(x=0.1)
    quality.locator_params("x", nbins=3)
    cost.set(xscale="log", xlabel="CPU s for one split")
    low, high = np.log10(cost.get_xlim())
    low, high = int(np.floor(low)), int(np.ceil(high))
    cost.set_xlim(10.0**low, 10.0**high)
    cost.set_xticks(10.0 ** np.arange(high, low - 1, -1 - (high - low) // 3))
    cost.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    cost.xaxis.set_minor_formatter(NullFormatter())
    for axes in (quality, cost):
        axes.grid(color="#E5E5E5", linewidth=0.6)
    caption = "Time to fit and to score all rows, with all that a method shares with others."
    return Drawing("auroc-by-cost", "AUROC and cost", caption, figure)


def unknown_classes(ranking: Ranking, unknown: UnknownClasses) -> Drawing:
    names = [style.short(name, 14) for name in ranking.study.description.unknown_names]
    rows = unknown.hardest_first()[:MAX_CLASSES_SHOWN]
    figure = style.new_figure(1.0 + 0.17 * len(rows) + 0.9 * (unknown.taken_for is not None))
    if unknown.taken_for is None:
        dots = figure.subplots()
    else:
        dots, grid = figure.subplots(1, 2, sharey=True, width_ratios=(1, 1.7))
        shares = unknown.taken_for[rows]
        peak = np.nan_to_num(shares, nan=-1).max(0)
        columns = sorted(i for i in np.argsort(-peak)[:MAX_CLASSES_SHOWN] if peak[i] >= 0)
        image = grid.imshow(shares[:, columns], cmap="cividis", vmin=0, vmax=1, aspect="auto")
        grid.set_xticks(range(len(columns)), [names[i] for i in columns], rotation=90)
        grid.tick_params(left=False)
        figure.colorbar(image, location="top", label="Rows taken for", format=PercentFormatter(1))
    dots.plot(unknown.auroc[rows], range(len(rows)), "o", color="black")
    dots.set_yticks(range(len(rows)), [names[i] for i in rows])
    dots.set(xlabel="AUROC", ylabel="Unknown class", ylim=(len(rows) - 0.5, -0.5))
    dots.margins(x=0.15)
    dots.locator_params("x", nbins=4)
    dots.tick_params("x", labelrotation=90)  # the panel is narrow
    dots.grid(axis="y", color="#E5E5E5", linewidth=0.6)
    return Drawing("unknown-classes", "Which unknown classes are hard", unknown.caption, figure)


def ablation(ranking: Ranking) -> Drawing | None:
    """The renamed variants of a method beside the method itself, grouped by what they change."""
    study, settings = ranking.study, ranking.study.settings
    if not (found := choices(ranking)):
        return None
    sizes = [len(choice.variants) + 1 for choice in found]
    figure = style.new_figure(0.5 + 0.15 * sum(sizes) + 0.3 * len(sizes))
    panels = figure.subplots(
        len(sizes), 2, sharex="col", sharey="row", height_ratios=sizes, squeeze=False
    )
    for row, (base, key, names, *_) in zip(panels, found, strict=True):
        value = {name: settings[name].get(key, 1) for name in [base, *names]}
        numeric = all(isinstance(v, int | float) for v in value.values())
        order = sorted(value, key=value.__getitem__) if numeric else list(value)
        for axes, metric in zip(row, ("auroc", "accuracy"), strict=True):
            for place, name in enumerate(n for n in order if ranking.has(n, metric)):
                by_seed = defaultdict(list)
                for result in (r for s in ranking.splits for r in study.by_method[name][s]):
                    by_seed[result.job.seed].append(result.evaluation.metrics[metric])
                means, colour = (
                    [np.mean(v) for v in by_seed.values()],
                    "black" if name == base else style.KNOWN,
                )
                axes.plot([min(means), max(means)], [place, place], color=colour)
                axes.plot(ranking.mean(name, metric), place, "o", color=colour)
            axes.grid(color="#E5E5E5", linewidth=0.6)
            axes.margins(x=0.1)
            axes.locator_params("x", nbins=3)
        row[0].set_yticks(range(len(order)), [style.short(str(value[name]), 14) for name in order])
        row[0].set_ylim(len(order) - 0.4, -0.6)
        row[0].set_title(f"{base}: {key}", loc="left", pad=2)
    panels[-1, 0].set_xlabel("Mean AUROC")
    panels[-1, 1].set_xlabel("Mean accuracy")
    caption = f"{ranking.basis()} Lines span the seeds' means. Black is the method as it stands."
    return Drawing("ablation", "One parameter at a time", caption, figure)
