"""Find the parameters that matter, in a study whose variants of a method each change one."""

import math
from collections import defaultdict
from dataclasses import dataclass

from nusa.support.errors import format_names
from nusa_experiments.evaluation.ranking import Ranking, Scope
from nusa_experiments.evaluation.study import Study

MIN_VARIANTS = 3
MAX_PARAMETERS_LISTED = 10


@dataclass(frozen=True)
class ParameterEffect:
    """How far the values of one parameter move a method's mean AUROC.

    Attributes
    ----------
    method : str
        The method that the variants are derived from.
    parameter : str
        The parameter that they change.
    variants : list of str
        Their names.
    lowest_auroc, highest_auroc : float
        The extremes of the mean AUROC, over the method and these variants.
    holds_on_these_classes, holds_on_other_classes : bool
        The two significance tests of `Lead` for those extremes, corrected for all pairs of values.
    """

    method: str
    parameter: str
    variants: list[str]
    lowest_auroc: float
    highest_auroc: float
    holds_on_these_classes: bool
    holds_on_other_classes: bool

    @property
    def auroc_range(self) -> float:
        """The highest mean AUROC minus the lowest."""
        return self.highest_auroc - self.lowest_auroc


def parameter_effects(ranking: Ranking) -> list[ParameterEffect]:
    """Return the effect of each varied parameter, the largest first; none for too few variants."""
    groups = _group_variants(ranking.study)
    if sum(len(variants) for variants in groups.values()) < MIN_VARIANTS:
        return []
    effects = []
    for (method, parameter), variants in groups.items():
        ordered = sorted([method, *variants], key=ranking.mean)
        worst = ordered[0]
        best = ordered[-1]
        lead = ranking.lead(best, worst, n_comparisons=math.comb(len(ordered), 2))
        effect = ParameterEffect(
            method=method,
            parameter=parameter,
            variants=variants,
            lowest_auroc=ranking.mean(worst),
            highest_auroc=ranking.mean(best),
            holds_on_these_classes=lead.holds_on_these_classes,
            holds_on_other_classes=lead.holds_on_other_classes,
        )
        effects.append(effect)
    return sorted(effects, key=lambda effect: effect.auroc_range, reverse=True)


def is_ablation(ranking: Ranking, effects: list[ParameterEffect]) -> bool:
    """Return whether the ranking holds one method and its variants, and nothing else."""
    if not effects:
        return False
    variants = {variant for effect in effects for variant in effect.variants}
    return variants | {effects[0].method} == set(ranking.compared_methods)


def describe_effects(effects: list[ParameterEffect], scope: Scope) -> str:
    """Return a paragraph on which parameters matter.

    It names no best value, since choosing one on the test samples would be tuning on them.
    """
    largest, *others = effects
    sentences = [
        f"The parameter {largest.parameter} matters most: over its values, the mean AUROC of "
        f"{largest.method} ranges from {largest.lowest_auroc:.3f} to {largest.highest_auroc:.3f}."
    ]
    if others:
        ranges = [f"{effect.parameter} ({effect.auroc_range:.3f})" for effect in others]
        sentences.append(f"Next, by AUROC range: {format_names(ranges, MAX_PARAMETERS_LISTED)}.")
    sentences.append(_describe_significance(effects, scope))
    return " ".join(sentences)


def _describe_significance(effects: list[ParameterEffect], scope: Scope) -> str:
    significant = [effect.parameter for effect in effects if effect.holds_on_these_classes]
    if not significant:
        return f"On {scope.these}, no parameter has a significant effect."
    names = format_names(significant, MAX_PARAMETERS_LISTED)
    opening = f"On {scope.these}, the effect is significant for {names}."
    lasting = [effect.parameter for effect in effects if effect.holds_on_other_classes]
    if not lasting:
        return f"{opening} {scope.describe_lack_of_evidence()}"
    if lasting == significant:
        return f"{opening} That should hold for {scope.others} too."
    result = f"the effect of {format_names(lasting, MAX_PARAMETERS_LISTED)}"
    return f"{opening} {scope.describe_partial_evidence(result)}"


def _group_variants(study: Study) -> dict[tuple[str, str], list[str]]:
    """Return the variants' names, by their method and the first parameter that they change."""
    groups = defaultdict(list)
    for name in study.methods:
        settings = study.settings[name]
        method = settings["method"]
        if method == name or method not in study.methods:
            continue
        original = study.settings[method]
        changed = [key for key, value in settings.items() if value != original.get(key)]
        parameter = changed[0] if changed else "method"
        groups[method, parameter].append(name)
    return groups
