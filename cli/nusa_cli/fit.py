"""nusa fit"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from nusa.support.errors import InputError
from nusa_cli import options
from nusa_cli.options import option

if TYPE_CHECKING:
    from nusa.api.model import Model


def command(
    out: Annotated[Path, option("MODEL", "The .safetensors file to write.")],
    features: options.Features = None,
    label: options.Label = None,
    no_label: options.NoLabel = None,
    drop: options.Drop = None,
    keep: options.Keep = None,
    categories: options.Categories = None,
    text: options.Text = None,
    group: options.Group = None,
    time: options.Time = None,
    divide: options.Divide = None,
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    scale: options.Scale = None,
    backbone: options.Backbone = None,
    images_per_class: options.ImagesPerClass = None,
    outlier_label: options.OutlierLabel = None,
    config: options.Config = None,
    seed: options.Seed = None,
    division_seed: options.DivisionSeed = None,
    device: options.Device = None,
    known: Annotated[
        list[str] | None, option("CLASSES", "The model's classes (default: all).")
    ] = None,
    method: Annotated[
        str | None, option("NAME", "One that `nusa methods` marks with * (default nusa-kernel).")
    ] = None,
    parameters: Annotated[
        str | None, option("YAML", "The method's own, such as '{n_neighbors: 10}'.")
    ] = None,
    false_alarm: Annotated[
        float | None, option("RATE", "The share of known rows to flag (default 0.05).")
    ] = None,
    threshold: Annotated[
        str | None, option("RULE", "conformal (default), or classical: the method's own rule.")
    ] = None,
    per_class: Annotated[
        bool | None, options.switch("--per-class", "Give each class its own threshold.")
    ] = None,
) -> None:
    """Fit and save a model with a calibrated false-alarm rate.

    \b
    Example:
      nusa fit --features beans.csv --label Class --out model.safetensors
    """
    flags = options.flags(locals(), "out", "parameters")
    from nusa_cli.terminal import working

    with working("Stopped. No file was changed.") as terminal:
        from nusa.api.model import Model
        from nusa.fitting import ModelConfig
        from nusa.persistence.tensor_file import check_overwrite_tensors
        from nusa.settings.methods import check_methods, resolve_method
        from nusa.settings.paths import DEFAULT_FEATURES
        from nusa.settings.settings import load_settings, parse_yaml
        from nusa.settings.sweeps import expand_sweeps
        from nusa.support.devices import choose_device
        from nusa_experiments.comparison import read_features

        settings = load_settings(**flags)
        if not settings.features and not DEFAULT_FEATURES.exists():
            raise InputError(
                "Name the data with --features: a table, an .npz, a folder of photos or 'bundled'."
            )
        if len(settings.known) > 1:
            raise InputError("A model has one list of known classes. Give it with --known.")
        check_overwrite_tensors(out, "model")
        if out.suffix != ".safetensors":
            raise InputError(f"--out {out} must name a .safetensors file.")
        if settings.device != "auto":
            choose_device(settings.device)
        check_methods((), settings.parameters)
        if variants := expand_sweeps(settings.parameters)[1].get(settings.method):
            raise InputError(
                f"{settings.method} is a sweep. Fit one of it, such as '{variants[0]}'."
            )
        chosen = resolve_method(settings.method, settings.parameters)
        if chosen.code is not None:
            raise InputError(f"{chosen.kind} cannot be saved: a model file holds no code.")
        choice = ModelConfig(
            method=chosen.kind,
            parameters=chosen.parameters | parse_yaml(parameters or "", "--parameters"),
            false_alarm_rate=settings.false_alarm,
            **settings.model_dump(include={"threshold", "per_class", "seed"}),
        )
        choice.check()
        data = read_features(settings.model_copy(update={"outside": {}}), terminal)
        classes = settings.known[0] if settings.known else ()
        model = Model.fit(data, known=classes, feedback=terminal, **choice.model_dump())
        model.save(out)
    _print_summary(model)
    print(f"Model: {out}")


def _print_summary(model: "Model") -> None:
    from nusa_cli.terminal import print_table, print_text

    counts, choice = model.about["calibration"], model.about["settings"]
    by_class = zip(model.classes, counts["rows"], counts["flagged"], counts["correct"], strict=True)
    rows = [
        [str(name), f"{n:,}", *(f"{count / n:.3f}" if n else "" for count in others)]
        for name, n, *others in by_class
    ]
    print_table(["Class", "Calibration rows", "False alarms", "Accuracy"], rows)
    total, (low, high) = sum(counts["rows"]), model.decision.rule.rate_interval()
    threshold = (
        f"The {choice['threshold']} threshold is {model.calibration.threshold:.6g}. It flags"
    )
    print()
    print_text(
        f"{'The thresholds flag' if choice['per_class'] else threshold} "
        f"{sum(counts['flagged']) / total:.3f} of {total:,} known rows"
        + (", each scored out of fold" if counts["out_of_fold"] else " that training never saw")
        + f"; you asked for {choice['false_alarm_rate']:g}. Expect a real false-alarm rate, over "
        f"all classes together, of {low:.3f} to {high:.3f} (95% interval)."
        f" Accuracy is {sum(counts['correct']) / total:.3f}."
    )
    if model.calibration.clump > 1:
        print_text(
            "That is in the long run: related rows alarm together, so one batch can be far off."
        )
    rate, sizes = choice["false_alarm_rate"], zip(counts["flagged"], counts["rows"], strict=True)
    if choice["per_class"]:
        print_text(
            "These rows set their own thresholds, so a small class's real rate may differ much."
        )
    elif choice["threshold"] == "conformal" and any(f >= max(5, 3 * rate * n) for f, n in sizes):
        print_text(
            "Some class has three times that rate. --per-class evens them, and may catch less."
        )
