"""`run_benchmark`: find the images, embed them with each checkpoint, score, and write."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nusa.detectors.registry import DEFAULT_METHOD
from nusa.io.options import parse_list
from nusa.settings.methods import Method, check_methods, expand_sets, resolve_method
from nusa.settings.settings import Extraction
from nusa.settings.sweeps import expand_sweeps
from nusa.settings.user_methods import describe_failure
from nusa.support.errors import InputError, UnsuitableError, did_you_mean, spell_option
from nusa.support.files import allow_overwrite
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger
from nusa.support.optional import explain_missing_libraries
from nusa_experiments.benchmark import scoring
from nusa_experiments.benchmark.checkpoints import (
    HOLD_OUT_SHARE,
    UNKNOWN_CLASSES,
    Checkpoint,
    ClassOrder,
    embed_checkpoint,
    pair_checkpoints,
)
from nusa_experiments.benchmark.images import BenchmarkImages, find_sets
from nusa_experiments.benchmark.report import check_outputs, write_outputs
from nusa_experiments.benchmark.results import BenchmarkResult, MissingSet, OODSet
from nusa_experiments.benchmark.specification import Specification, load_specification

# OpenOOD's post-hoc methods that read only the last layer, then newer ones.
BASELINES = (
    *("openmax", "msp", "energy", "max-logit", "kl-matching", "gen", "mds", "rmds", "vim"),
    *("cosine-knn", "nnguide", "she", "dice", "react", "ash", "scale", "fdbd", "nci"),
    *("mahalanobis++", "neco", "kernel-pca"),
)
BENCHMARKS_FOLDER = Path("results/benchmarks")
UNKNOWN_GROUP = "unknown"
PREPROCESSING = ("image_size", "resize", "mean", "std")

FLIPPED_AUROC = 0.4

Listed = str | PathLike[str] | Sequence[str | PathLike[str]] | None


class _Entry(NamedTuple):
    """A method of the benchmark, and how it is run."""

    method: Method
    grid: list[dict[str, Any]]  # what is tried if there is a validation OOD set
    is_named: bool  # by the user, and not as part of a set of methods
    redo: bool


@explain_missing_libraries()
def run_benchmark(  # noqa: PLR0913 (one parameter for each flag of the command)
    benchmark: str | PathLike[str],
    *,
    root: str | PathLike[str] = ".",
    backbone: Listed = None,
    weights: Listed = None,
    methods: Listed = None,
    known: str | Sequence[str | int | Sequence[str | int]] | None = None,
    image_size: int | None = None,
    resize: int | None = None,
    mean: str | Sequence[float] | None = None,
    std: str | Sequence[float] | None = None,
    layers: Listed = None,
    seed: int = 0,
    device: str | None = None,
    redo: Listed = None,
    cache: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    command: str = "",
    logger: ProgressLogger = DEFAULT_LOGGER,
) -> BenchmarkResult:
    """Go from checkpoints to a paper's table of OOD detection results, as `nusa benchmark` does.

    1. Each checkpoint embeds each image once.
    2. Each method is tuned on the validation OOD set, and then scores the test sets.
    3. benchmark.csv, report.html and tables/ are written.

    Features and results are kept, so a second call computes only what is missing.

    Parameters
    ----------
    benchmark : str or path
        A YAML file, or a preset: "openood-cifar10", "openood-cifar100", "openood-imagenet200",
        "openood-imagenet1k" or "open-set-cifar10".
    root : str or path, default="."
        The folder that the benchmark's paths start from.
    backbone : str or list of str, optional
        The network, as `FILE.py:NAME`, `torchvision:NAME`, `timm:NAME` or `hf:NAME`; or one for
        each checkpoint.
    weights : path or list of paths, optional
        The checkpoints to average over.
    methods : str or list of str, optional
        Built-in methods, `./mine.py:Score`, or "baselines". By default those of the YAML file, or
        else the baselines and the default method.
    known : list or list of lists, optional
        The classes of the logits, in their order: one list for all checkpoints, or one for each.
        Any other class is unknown. It replaces the YAML file's `known`.
    image_size, resize, mean, std : optional
        The preprocessing of your network, where it is not the benchmark's.
    layers : str or list of str, optional
        The modules to read as early layers, or "none". By default they are found.
    seed : int, default=0
        The random seed of the methods.
    device : str, optional
        Where the network runs: "auto", "cpu", "cuda", "cuda:N" or "mps".
    redo : str or list of str, optional
        The methods whose stored results are computed again.
    cache : path, optional
        Where features and results are kept. The default is `out`/cache.
    out : path, optional
        The folder to write to. The default is results/benchmarks/NAME.
    overwrite : bool, default=False
        Replace files even if they were edited, or are not from nusa.
    command : str, optional
        How to repeat this run, which the report shows.
    logger : ProgressLogger, optional
        Receives messages and progress. By default they go to the `logging` logger "nusa".

    Returns
    -------
    BenchmarkResult
        A method that fails does not stop the others: see its `failures`.
    """
    specification = load_specification(Path(benchmark))
    checkpoints = pair_checkpoints(_as_names(backbone), _as_names(weights))
    options = {
        "known": known or None,
        "image_size": image_size,
        "resize": resize,
        "mean": mean,
        "std": std,
        "layers": _as_names(layers),
        "seed": seed,
        "device": device,
    }
    given = {key: value for key, value in options.items() if value is not None}
    plans = [_network_plan(specification, each, given) for each in checkpoints]
    entries = _plan_methods(specification, _as_names(methods), _as_names(redo))
    folder = Path(out) if out else BENCHMARKS_FOLDER / Path(benchmark).stem
    cache_folder = Path(cache) if cache else folder / "cache"
    if plans[0].known:
        specification = specification.with_class_splits(plans[0].known)
    with allow_overwrite(overwrite):
        check_outputs(folder)

    images = find_sets(specification, Path(root), logger)
    splits = _class_splits(specification, images, len(checkpoints))
    result = _empty_result(specification, images, splits, len(checkpoints), folder)
    result.results = {entry.method.name: {} for entry in entries}
    for checkpoint, plan in zip(checkpoints, plans, strict=True):
        data, summary = embed_checkpoint(
            checkpoint, plan, images, splits, cache_folder, logger=logger
        )
        result.checkpoints.append(summary)
        progress = logger.progress(f"{checkpoint.name}: methods")
        for n_done, entry in enumerate(entries):
            progress(n_done, len(entries))
            _add_result(result, entry, data, cache_folder / "results", seed)
        progress(len(entries), len(entries))
    for name, reason in result.skipped.items():
        logger.warning(f"Skipped {name}. {reason}")
    if not result.records():  # an earlier run's tables are worth more than empty ones
        reasons = "\n  ".join(result.failures) or "All of the methods were skipped."
        raise InputError(f"No method gave a result, so no table was written.\n  {reasons}")
    _warn_of_flipped_scores(result, logger)
    result.notes += _tuning_notes(result, images, entries)
    with allow_overwrite(overwrite):
        write_outputs(result, command)
    return result


def _as_names(value: Listed) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, str):
        return tuple(parse_list(value))
    return (str(value),) if isinstance(value, PathLike) else tuple(map(str, value))


def _network_plan(
    specification: Specification, checkpoint: Checkpoint, given: Mapping[str, Any]
) -> Extraction:
    """Return a network's settings: the user's, and for the rest the benchmark's preprocessing."""
    defaults = specification.model_dump(include=set(PREPROCESSING), exclude_none=True)
    Extraction.checked(defaults, specification.title)
    if given.get("image_size", defaults.get("image_size")) != defaults.get("image_size"):
        defaults.pop("resize", None)  # it was meant for the other size
    if checkpoint.has_own_preprocessing:
        defaults = {}
    return Extraction.checked({**defaults, **given, "backbone": checkpoint.backbone}, "Options")


def _plan_methods(
    specification: Specification, requested: Sequence[str], redo: Sequence[str]
) -> list[_Entry]:
    parameters = specification.parameters
    named = requested or specification.methods
    names: list[str] = []
    for name in named or ("baselines", DEFAULT_METHOD):
        names += BASELINES if name == "baselines" and name not in parameters else [name]
    check_methods(names, parameters)

    set_by_user = expand_sweeps(parameters).parameters
    entries = []
    unmatched = set(redo)
    for name in expand_sets(names, parameters):
        method = resolve_method(name, parameters)
        fixed = {*set_by_user.get(name, ()), *set_by_user.get(method.kind, ())}
        spellings = {name, method.name, method.name.partition("@")[0]}
        unmatched -= spellings
        entry = _Entry(
            method=method,
            grid=scoring.tuning_grid(method, fixed),
            is_named=name in named,
            redo=not spellings.isdisjoint(redo),
        )
        entries.append(entry)
    if unmatched:
        hint = did_you_mean(min(unmatched), [entry.method.name for entry in entries])
        raise InputError(f"{spell_option('redo', min(unmatched))} is not among the methods. {hint}")
    return entries


def _class_splits(
    specification: Specification, images: BenchmarkImages, n_checkpoints: int
) -> list[ClassOrder]:
    """Return the class splits, at least one for each checkpoint, or none if there are none."""
    classes = images.classes
    splits = []
    for words in specification.known:
        classes.parse(words, "known")  # refuses a class that is named twice
        splits.append(tuple(classes.parse([word], "known")[0] for word in words))
    if not splits:
        return []
    leaves_unknown = {len(split) < len(classes.values) for split in splits}
    if False in leaves_unknown and (True in leaves_unknown or not images.ood):
        raise InputError("known: a class split has all of the classes, so that none is unknown.")
    if len(splits) == 1:
        return splits * n_checkpoints
    if n_checkpoints > len(splits):
        raise InputError(
            f"There are {n_checkpoints} checkpoints for {len(splits)} class splits. Give one for "
            f"each, or list each checkpoint's classes with {spell_option('known')}."
        )
    return splits


def _empty_result(
    specification: Specification,
    images: BenchmarkImages,
    splits: Sequence[ClassOrder],
    n_checkpoints: int,
    folder: Path,
) -> BenchmarkResult:
    sets = [
        OODSet(name, group, n_images=len(images.ood[name].y))
        for group, sources in specification.ood.items()
        for name in sources
        if name in images.ood
    ]
    missing = list(images.missing)
    if splits and len(splits[0]) < len(images.classes.values):
        if UNKNOWN_CLASSES in images.ood:
            raise InputError(f"ood: the name '{UNKNOWN_CLASSES}' is taken. Rename that set.")
        n_unknown = int(np.count_nonzero(~np.isin(images.test.y, splits[0])))
        sets.insert(0, OODSet(UNKNOWN_CLASSES, UNKNOWN_GROUP, n_images=n_unknown))
    if n_lacking := max(len(splits) - n_checkpoints, 0):
        name = f"{n_lacking} of its {len(splits)} class splits"
        reason = "Each needs a checkpoint that was trained on its known classes only."
        missing.append(MissingSet(name, UNKNOWN_GROUP, reason))
    return BenchmarkResult(
        title=specification.title,
        folder=folder,
        sets=sets,
        missing=missing,
        notes=[*specification.notes, *images.notes],
    )


def _add_result(
    result: BenchmarkResult, entry: _Entry, data: scoring.EmbeddedBenchmark, store: Path, seed: int
) -> None:
    """Add a method's result with the latest checkpoint, or else the reason that it has none."""
    name = entry.method.name
    checkpoint = result.checkpoints[-1].name
    grid = entry.grid if data.val_ood else []
    path = scoring.result_file(store, data, entry.method, grid, seed)
    method_result = None if entry.redo else scoring.read_result(path)
    if method_result is None:
        try:
            method_result = scoring.evaluate_method(data, entry.method, grid, seed)
        except (Exception, SystemExit) as error:  # one method's failure must not end the run
            if isinstance(error, UnsuitableError) and not entry.is_named:
                result.skipped[name] = str(error)
            else:
                result.failures.append(f"{name} with {checkpoint}: {describe_failure(error)}")
            return
        scoring.write_result(path, method_result)
    result.results[name][checkpoint] = method_result


def _warn_of_flipped_scores(result: BenchmarkResult, logger: ProgressLogger) -> None:
    mean_aurocs = result.to_frame().groupby("method", sort=False)["auroc"].mean()
    for name, auroc in mean_aurocs[mean_aurocs < FLIPPED_AUROC].items():
        logger.warning(
            f"{name} has a mean AUROC of {auroc:.2f}, which is below chance. If it is your own "
            "score, check its sign: a higher score must mean more outlying."
        )


def _tuning_notes(
    result: BenchmarkResult, images: BenchmarkImages, entries: Sequence[_Entry]
) -> list[str]:
    """Return a sentence on each way in which tuning departs from OpenOOD's."""
    notes = []
    scored = [entry for entry in entries if entry.method.name in result.methods]
    untuned = ", ".join(
        entry.method.name.partition("@")[0]
        for entry in scored
        if entry.grid
        and not all(each.trials for each in result.results[entry.method.name].values())
    )
    if untuned and images.val_ood:
        notes.append(f"Not tuned, since no point of the grid suits the features: {untuned}.")
    elif untuned:
        notes.append(f"Not tuned, since there is no validation OOD set: {untuned}.")

    need_val = [entry.method.name for entry in scored if entry.method.build().fits_on_validation]
    if images.val is None and images.val_ood:
        notes.append(
            f"There is no validation set, so {HOLD_OUT_SHARE:.0%} of the training images are held "
            "out as one. The networks were trained on them."
        )
    elif images.val is None and need_val:
        notes.append(f"Fitted on training images, not validation images: {', '.join(need_val)}.")
    return notes
