"""What a page tells a newcomer: its terms, its methods, and the setting of each study."""

import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nusa.detectors.registry import METHODS, detector_class
from nusa.pages.names import abridge
from nusa.settings.paths import BUNDLED_FEATURES, features_path
from nusa.support.errors import format_count
from nusa_experiments.config.description import Description
from nusa_experiments.evaluation.study import PROTOCOL_EXPLANATIONS, Study
from nusa_experiments.report.style import MethodStyles

BACKBONE = "The network that turns each sample into the features that all methods work on."
FAIR = "Said of a backbone that was not trained on any unknown class, and of a test with one."
PLAIN = "NuSA's network and score, but trained without NuSA's term in the loss (λ = 0)."
PRINTED = (
    "The sign of NuSA's term as the paper prints it in Eq. 8: added to the loss. The default, "
    '"algorithm", subtracts the term, which is what the paper\'s Algorithm 1 needs.'
)


def explain_terms(studies: Sequence[Study]) -> dict[str, str]:
    """Return the meaning of each special term that a page on these studies uses."""
    terms: dict[str, str] = {}
    if any(map(has_backbone, studies)):
        terms["backbone"] = BACKBONE
    if any(study.protocol != "not stated" for study in studies):
        terms["fair"] = FAIR
    settings = [study.settings[method] for study in studies for method in study.methods]
    if any(setting["method"] == "plain" for setting in settings):
        terms["plain"] = PLAIN
    if any(setting.get("sign") == "printed" for setting in settings):
        terms["printed"] = PRINTED
    return terms


def has_backbone(study: Study) -> bool:
    """Return whether a study's features are known to come from a backbone."""
    return study.protocol != "not stated" or "backbone" in study.description.meta


def explain_methods(studies: Sequence[Study], styles: MethodStyles) -> dict[str, str]:
    """Return a line on each method: its title in the figures, what it does, and its source."""
    settings = {name: study.settings[name] for study in studies for name in study.methods}
    lines = {}
    for name, setting in settings.items():
        kind = setting["method"]
        if kind not in METHODS:
            lines[name] = "Not a built-in method."
        elif name != kind:
            lines[name] = _explain_variant(setting, unchanged=settings.get(kind, {}))
        else:
            detector = detector_class(kind)
            summary = (inspect.getdoc(detector) or "").partition("\n")[0].replace("`", "")
            if not summary.startswith(styles.title(name)):
                summary = f"{styles.title(name)}. {summary}"
            lines[name] = f"{summary} Source: {detector.source}."
    return lines


def _explain_variant(setting: Mapping[str, Any], unchanged: Mapping[str, Any]) -> str:
    changes = ", ".join(
        f"{key}: {json.dumps(value)}"
        for key, value in setting.items()
        if key != "method" and value != unchanged.get(key)
    )
    variant = f"A variant of {setting['method']}"
    return f"{variant}, with {changes}." if changes else f"{variant}."


def explain_setting(study: Study) -> str:
    """Return what a study's features are, and which samples are known and unknown."""
    run = study.description
    features = f"{run.n_columns:,} features of {run.source}"
    if backbone := run.meta.get("backbone"):
        features += f", from the backbone {backbone}"
    sentences = [f"{features}.", _explain_class_splits(study)]
    if study.members:
        sentences.append(f"Of the {len(study.members)} backbones, none saw its unknown classes.")
    elif has_backbone(study):
        sentences.append(PROTOCOL_EXPLANATIONS[study.protocol])
    return " ".join(filter(None, sentences))


def _explain_class_splits(study: Study) -> str:
    run = study.description
    splits = study.common_splits()
    if not splits:
        return ""
    if len(splits) == 1:
        known = [run.classes.name_of[label] for label in splits[0]]
        unknown = [run.unknown_names[index] for index in run.unknown_indices(splits[0])]
        return f"Known: {abridge(known)}. Unknown: {abridge(unknown)}."
    fewest = len(splits[0])
    most = len(splits[-1])
    n_known = str(most) if fewest == most else f"{fewest} to {most}"
    return (
        f"{format_count(len(splits), 'class split')}, each with {n_known} of the "
        f"{len(run.classes.values)} classes known."
    )


def explain_data_files(runs: Iterable[Description], always: bool) -> str:
    """Return which data files the commands of some runs need, and what makes them.

    Unless `always`, only files that are missing here are named. The result may be "".
    """
    needed = {}
    for run in runs:
        name = run.data_options.get("features")
        if name is None or features_path(name) == BUNDLED_FEATURES:
            continue
        if always or not Path(name).exists():
            needed[name] = run
    if not needed:
        return ""
    text = f"This needs {', '.join(needed)}, which the report does not include."
    if all(name.endswith(".npz") and "backbone" in run.meta for name, run in needed.items()):
        text += " `nusa extract-features` makes such a file."
    return text
