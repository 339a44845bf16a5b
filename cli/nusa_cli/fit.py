"""The command `nusa fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from nusa.support.errors import InputError, format_count
from nusa.support.files import protect_inputs
from nusa.support.logger import ProgressLogger
from nusa_cli import options
from nusa_cli.options import option, switch
from nusa_cli.terminal import command_context, print_line, print_paragraph, print_table

if TYPE_CHECKING:
    from nusa.api.model import Model
    from nusa.calibration.summary import CalibrationSummary
    from nusa.data.dataset import Dataset
    from nusa.fitting import ModelConfig
    from nusa.settings.settings import Settings

# --per-class is suggested if a class has this many false alarms, at this many times the target.
UNEVEN_MIN_FLAGGED = 5
UNEVEN_RATE_FACTOR = 3
# The flags that a YAML file cannot set.
NOT_SETTINGS = ("estimator", "out", "outliers", "overwrite", "parameters", "suspects")

EXAMPLES = ("nusa fit --features beans.csv --label Class --out model.safetensors",)


def command(  # noqa: PLR0913 (one parameter for each flag)
    *,
    out: Annotated[Path, option("MODEL", "The .safetensors file to write.")],
    data_flags: options.DataFlags,
    outliers: Annotated[
        Path | None, option("PATH", "A table or folder of confirmed outliers to learn from.")
    ] = None,
    general: options.GeneralFlags,
    known: Annotated[
        list[str] | None, option("CLASSES", "The classes to learn (default: all).")
    ] = None,
    method: Annotated[
        str | None,
        option("NAME", "A method that `nusa methods` marks with * (default nusa-auto)."),
    ] = None,
    parameters: Annotated[
        str | None, option("YAML", "The method's parameters, such as '{n_neighbors: 10}'.")
    ] = None,
    estimator: Annotated[
        str | None,
        option(
            "FILE.py:NAME", "Your scikit-learn, LightGBM or XGBoost classifier, for the classes."
        ),
    ] = None,
    false_alarm: Annotated[
        float | None,
        option("RATE", "The fraction of samples from known classes to flag (default 0.05)."),
    ] = None,
    threshold: Annotated[
        str | None,
        option("RULE", "conformal (default), or classical for the method's own threshold."),
    ] = None,
    per_class: Annotated[
        bool | None, switch("--per-class", "Give each class its own threshold.")
    ] = None,
    suspects: Annotated[
        Path | None,
        option("FILE.csv", "List the training samples that are probably mislabelled, or outliers."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit and save a model with a calibrated false-alarm rate."""
    flags = options.as_settings(locals(), exclude=NOT_SETTINGS)
    with command_context(overwrite) as logger:
        from nusa.api.model import Model
        from nusa.api.reading import read_dataset
        from nusa.io.options import DataOptions
        from nusa.settings.paths import DEFAULT_FEATURES, features_path
        from nusa.settings.settings import load_settings

        settings = load_settings(**flags)
        _check_arguments(settings, out)
        model_config = _model_config(settings, parameters)
        own_estimator = _load_estimator(estimator, model_config) if estimator else None
        source = features_path(settings.features) if settings.features else DEFAULT_FEATURES
        _protect_weights(out, Path(source))
        if suspects:
            _check_suspects_path(suspects, Path(source), outliers)
        # A YAML file shared with `nusa run` may name OOD sets, which fitting does not use.
        data_options = settings.only(DataOptions).model_copy(update={"outside": {}})
        data = read_dataset(source, data_options, None, settings.device, logger)
        classes = settings.known[0] if settings.known else ()
        model = Model.fit(
            data,
            known=classes,
            outliers=outliers,
            estimator=own_estimator,
            feedback=logger,
            **model_config.model_dump(),
        )
        model.save(out)
        if suspects:
            n_suspects = _write_suspects(
                suspects, data, model_config, logger, known=classes, outliers=outliers
            )
    _print_class_table(model)
    print_line()
    _print_false_alarm_rate(model, model_config)
    _print_caveats(model, model_config)
    print_line(f"Model: {out}")
    if suspects:
        counted = format_count(n_suspects, "sample")
        print_line(f"Suspects: {suspects} ({counted}, the most suspect first)")


def _check_arguments(settings: "Settings", out: Path) -> None:
    """Refuse bad arguments before any data is read."""
    from nusa.persistence.tensor_file import check_overwrite_tensors
    from nusa.settings.paths import DEFAULT_FEATURES
    from nusa.support.devices import choose_device

    if not settings.features and not DEFAULT_FEATURES.exists():
        raise InputError(
            "Name the data with --features: a table, an .npz file, a folder of images or 'bundled'."
        )
    if len(settings.known) > 1:
        raise InputError("A model has one list of known classes. Give it with --known.")
    check_overwrite_tensors(out, "model")
    options.check_suffix("--out", out, ".safetensors")
    if settings.device not in ("auto", "cpu"):  # these always work, and checking imports torch
        choose_device(settings.device)


def _protect_weights(out: Path, source: Path) -> None:
    """Refuse to write over the weights beside a feature file, which the model is built from."""
    from nusa.persistence.tensor_file import kind_of
    from nusa.persistence.weights_file import weights_path_for

    if source.suffix == ".npz" and out.is_file() and kind_of(out) != "model":
        protect_inputs(out, weights_path_for(source))


def _model_config(settings: "Settings", parameters_yaml: str | None) -> "ModelConfig":
    """Return the validated method and threshold. `--parameters` overrides the YAML file's."""
    from nusa.fitting import ModelConfig
    from nusa.settings.methods import check_methods, resolve_method
    from nusa.settings.sweeps import expand_sweeps
    from nusa.settings.yaml_file import parse_yaml

    check_methods((), settings.parameters)
    variants = expand_sweeps(settings.parameters).variants.get(settings.method)
    if variants:
        raise InputError(
            f"{settings.method} is a sweep. Fit one of its variants, such as '{variants[0]}'."
        )
    method = resolve_method(settings.method, settings.parameters)
    if method.code is not None:
        raise InputError(f"{method.kind} cannot be saved, because a model file holds no code.")
    parameters = method.parameters
    if "method" not in settings.model_fields_set and settings.method not in settings.parameters:
        # The default has a kernel head too, so that head's parameters apply to it.
        parameters = resolve_method("nusa-kernel", settings.parameters).parameters
    model_config = ModelConfig(
        method=method.kind,
        parameters=parameters | parse_yaml(parameters_yaml or "", "--parameters"),
        false_alarm_rate=settings.false_alarm,
        threshold=settings.threshold,
        per_class=settings.per_class,
        seed=settings.seed,
    )
    model_config.check()
    return model_config


def _load_estimator(name: str, config: "ModelConfig") -> Any:
    """Return the estimator that FILE.py:NAME gives, unless it is clear that it cannot be stored."""
    from nusa.api.own_estimator import check_estimator
    from nusa.classifiers.user_estimator import is_estimator
    from nusa.support.user_code import build_from_file

    estimator = build_from_file(name, "estimator", is_built=is_estimator)
    check_estimator(estimator, config)
    return estimator


def _check_suspects_path(path: Path, *inputs: Path | None) -> None:
    from nusa.monitoring.suspects import suspects_output

    protect_inputs(path, *inputs, option="suspects")
    options.check_suffix("--suspects", path, ".csv", any_case=True)
    suspects_output(path).check(path)


def _write_suspects(
    path: Path,
    data: "Dataset",
    config: "ModelConfig",
    logger: ProgressLogger,
    *,
    known: Sequence[str],
    outliers: Path | None,
) -> int:
    """Write the list of suspects, and return its length."""
    from nusa.monitoring.suspects import list_suspects, save_suspects

    # `Model.fit` has already said how the samples are grouped.
    found = list_suspects(
        data, config, logger, known=known, outliers=outliers, explain_groups=False
    )
    save_suspects(found, path)
    return len(found)


def _calibration_summary(model: "Model") -> "CalibrationSummary":
    assert model.pipeline.summary_ is not None  # only a model that was loaded can lack one
    return model.pipeline.summary_


def _print_class_table(model: "Model") -> None:
    counts = _calibration_summary(model)
    assert counts.n_correct is not None  # the command's calibration samples have labels
    rows = []
    for index, name in enumerate(model.classes):
        n_samples = counts.n_samples[index]
        false_alarms = f"{counts.n_flagged[index] / n_samples:.3f}" if n_samples else ""
        accuracy = f"{counts.n_correct[index] / n_samples:.3f}" if n_samples else ""
        rows.append([str(name), f"{n_samples:,}", false_alarms, accuracy])
    print_table(["Class", "Calibration samples", "False alarms", "Accuracy"], rows)


def _print_false_alarm_rate(model: "Model", config: "ModelConfig") -> None:
    low, high = model.calibrator.rate_interval()
    print_paragraph(
        f"Expect {low:.1%} to {high:.1%} of samples from known classes to be flagged (95% "
        f"interval, all classes together). The target is {100 * config.false_alarm_rate:g}%."
    )
    counts = _calibration_summary(model)
    assert counts.n_correct is not None
    n_samples = sum(counts.n_samples)
    held_out = "scored out of fold" if counts.out_of_fold else "held out from training"
    if config.per_class:
        thresholds = "the per-class thresholds"
    else:
        thresholds = (
            f"the {config.threshold} threshold of {model.calibrator.overall_threshold_.value:.6g}"
        )
    print_paragraph(
        f"Of {n_samples:,} calibration samples, {held_out}, "
        f"{sum(counts.n_correct) / n_samples:.1%} were classified correctly and "
        f"{sum(counts.n_flagged) / n_samples:.1%} were flagged by {thresholds}."
    )


def _print_caveats(model: "Model", config: "ModelConfig") -> None:
    if model.calibrator.overall_threshold_.design_effect > 1:
        print_paragraph(
            "The rate holds in the long run. Dependent samples tend to be flagged together, so "
            "the rate in one batch can be very different."
        )
    if config.per_class:
        print_paragraph(
            "Each class's threshold comes from its own calibration samples, so the rate for a "
            "small class can be far from the target."
        )
    elif config.threshold == "conformal" and _has_uneven_false_alarms(model, config):
        print_paragraph(
            f"At least one class is flagged at {UNEVEN_RATE_FACTOR} times the target rate or more. "
            "--per-class evens out the rates, but may detect fewer outliers."
        )


def _has_uneven_false_alarms(model: "Model", config: "ModelConfig") -> bool:
    counts = _calibration_summary(model)
    high_rate = UNEVEN_RATE_FACTOR * config.false_alarm_rate
    return any(
        n_flagged >= max(UNEVEN_MIN_FLAGGED, high_rate * n_samples)
        for n_flagged, n_samples in zip(counts.n_flagged, counts.n_samples, strict=True)
    )
