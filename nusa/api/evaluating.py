"""The work behind `Model.evaluate`: run each model over the labelled samples and the OOD sets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nusa.data.labelled import UNLABELLED, LabelledSource, LabelMatcher, is_fitted_without_labels
from nusa.data.reader import Reader
from nusa.io.npz import holds_arrays
from nusa.monitoring.evaluation import Evaluation
from nusa.monitoring.outcomes import Outcomes, OutcomeScan
from nusa.pipeline import OpenSetPipeline
from nusa.support.errors import InputError, format_names, spell_option

if TYPE_CHECKING:
    from nusa.api.model import Model


class Candidate(NamedTuple):
    """A model to evaluate."""

    model: "Model"
    pipeline: OpenSetPipeline  # at the false-alarm rate that was asked for
    reader: Reader

    @property
    def classes(self) -> list[Any]:
        """The model's labels."""
        return self.model.classes


def evaluate_models(
    candidates: Mapping[str, Candidate],
    samples: LabelledSource,
    ood_sets: Mapping[str, Any],
    known: Sequence[str],
) -> Evaluation:
    """Return the evaluation of some named models. `Model.evaluate` describes the arguments."""
    _check_sources([samples.source, *ood_sets.values()], n_readings=len(candidates))
    if known and not any(is_fitted_without_labels(each.classes) for each in candidates.values()):
        raise InputError(f"{spell_option('known')} is for a model that was fitted without labels.")
    # All models must read the same columns, so the first that names one decides.
    fitted_columns: dict[str, Any] = {}
    for candidate in candidates.values():
        fitted_columns = candidate.model.metadata.get("data_options", {}) | fitted_columns
    samples = replace(samples, fitted_columns=fitted_columns)

    outcomes = {}
    notes = []
    for name, candidate in candidates.items():
        aliases = dict.fromkeys(known, 0) if is_fitted_without_labels(candidate.classes) else {}
        matcher = LabelMatcher(candidate.classes, aliases)
        try:
            outcomes[name] = _scan(candidate, matcher, samples, ood_sets)
        except InputError as error:
            if len(candidates) == 1:
                raise
            raise InputError(f"With {name}: {error}") from error
        notes += _describe_labels(name, outcomes[name], matcher)
    source = samples.path.resolve().name if samples.path else ""
    return Evaluation.from_outcomes(outcomes, source, list(dict.fromkeys(notes)))


def name_models(first: Any, others: Any, name: str) -> dict[str, Any]:
    """Return the models by name. `others` is None, a model, a sequence of them or a mapping."""
    if others is None:
        return {name: first}
    if not isinstance(others, Mapping):
        listed = others if isinstance(others, list | tuple) else [others]
        others = {f"model {number}": other for number, other in enumerate(listed, start=2)}
    if name in others:
        raise InputError(f"Two models are named '{name}'. Give each its own name.")
    for other in others.values():
        if not isinstance(other, type(first)):
            raise InputError(f"{spell_option('against')} takes models, not {other!r:.60}.")
    return {name: first, **{str(key): other for key, other in others.items()}}


def _check_sources(sources: Sequence[Any], n_readings: int) -> None:
    """Refuse a path that would fail only after the first source has been scored."""
    for path in (Path(source) for source in sources[1:] if isinstance(source, str)):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
    for source in sources:
        path_if_any = LabelledSource(source=source).path
        if n_readings > 1 and path_if_any and path_if_any.is_fifo():
            raise InputError(f"{source} is a pipe, which only one model can read. Save it first.")


def _scan(
    candidate: Candidate,
    matcher: LabelMatcher,
    samples: LabelledSource,
    ood_sets: Mapping[str, Any],
) -> Outcomes:
    scan = OutcomeScan(candidate.pipeline, candidate.classes, matcher, candidate.model.profile)
    for batch in samples.batches(candidate.reader):
        if "label" not in (batch.roles or {}) and len(candidate.classes) > 1:
            raise InputError(_explain_missing_labels(samples, is_table=batch.cells is not None))
        scan.add(batch)
    for name, source in ood_sets.items():
        for batch in replace(candidate.reader, carry=()).batches(source):
            scan.add(batch, ood_set=name)
    outcomes = scan.outcomes()

    if (outcomes.truth == UNLABELLED).all():
        raise InputError("Every label is missing.")
    if not outcomes.is_usable.any():
        raise InputError(f"No labelled sample could be scored. The first: {outcomes.first_problem}")
    labels = _unknown_labels(outcomes)
    if is_fitted_without_labels(candidate.classes) and labels and not (outcomes.truth == 0).any():
        raise InputError(
            f"The model was fitted without labels. Say with {spell_option('known')} which of these "
            f"are its class: {format_names(labels)}."
        )
    return outcomes


def _explain_missing_labels(samples: LabelledSource, is_table: bool) -> str:
    if is_table and not isinstance(samples.source, np.ndarray):
        return f"Name the column of labels with {spell_option('label')}."
    if samples.path is None:
        return "Give the samples' labels as y."
    if holds_arrays(samples.path):
        return f"{samples.path} has no labels. It needs an array y beside x, or test_y."
    return f"{samples.path} has no labels. Put the images in a folder for each class."


def _unknown_labels(outcomes: Outcomes) -> list[str]:
    return [each.name for each in outcomes.true_classes if each.kind == "unknown"]


def _describe_labels(name: str, outcomes: Outcomes, matcher: LabelMatcher) -> list[str]:
    """Return a sentence on each thing about the labels that may be a mistake."""
    sentences = []
    labels = _unknown_labels(outcomes)
    if n_unlabelled := (outcomes.truth == UNLABELLED).sum():
        sentences.append(f"{n_unlabelled:,} sample(s) have no label, and are left out.")
    if variants := [label for label in labels if matcher.looks_misspelt(label)]:
        sentences.append(
            f"These labels count as unknown classes, though they are spelt nearly like a class of "
            f"{name}: {format_names(variants)}."
        )
    elif labels and not outcomes.is_known.any():
        classes = [each.name for each in outcomes.true_classes if each.kind == "known"]
        sentences.append(
            f"No label is a class of {name}. The labels are {format_names(labels)}, and its "
            f"classes {format_names(classes)}."
        )
    return sentences
