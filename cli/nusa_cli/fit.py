"""nusa fit"""

from pathlib import Path
from typing import Annotated

from nusa_cli import options
from nusa_cli.options import option


def command(
    out: Annotated[Path, option("MODEL", "The .safetensors file to write.")],
    features: options.Features = None,
    label: options.Label = None,
    drop: options.Drop = None,
    keep: options.Keep = None,
    group: options.Group = None,
    decimal: options.Decimal = None,
    scale: options.Scale = None,
    config: options.Config = None,
    seed: options.Seed = None,
    division_seed: options.DivisionSeed = None,
    device: options.Device = None,
    known: Annotated[
        list[str] | None, option("CLASSES", "The model's classes (default: all).")
    ] = None,
    method: Annotated[
        str | None, option("NAME", "One that `nusa methods` marks with * (default nusa).")
    ] = None,
    false_alarm: Annotated[
        float | None, option("RATE", "The share of known rows to flag (default 0.05).")
    ] = None,
    threshold: Annotated[
        str | None, option("RULE", "conformal (default), or classical: the method's own rule.")
    ] = None,
    outlier_label: Annotated[
        str | None,
        option("VALUE", "The label of rows that are outliers; knn-ratio learns from them."),
    ] = None,
) -> None:
    """Fit and save a model with a calibrated false-alarm rate.

    \b
    Example:
      nusa fit --features beans.csv --method knn --out model.safetensors
    """
    flags = options.flags(locals(), "out")
    from nusa_cli.terminal import print_table, print_text, working

    with working("Stopped. No file was changed.") as terminal:
        from nusa_experiments.fitting import fit_model
        from nusa_experiments.settings import load_settings

        settings = load_settings(**flags)
        fitted = fit_model(settings, out, terminal)
    calibration = fitted.model.calibration
    rows = [
        [name, f"{n:,}", *(f"{count / n:.3f}" if n else "" for count in (flagged, correct))]
        for name, (n, flagged, correct) in fitted.counts.items()
    ]
    print_table(["Class", "Calibration rows", "False alarms", "Accuracy"], rows)
    low, high = calibration.rate_interval()
    print()
    print_text(
        f"The {settings.threshold} threshold is {calibration.threshold:.6g}. It flags "
        f"{(calibration.scores > calibration.threshold).mean():.3f} of {len(calibration.scores):,} "
        f"known rows that training never saw; you asked for {settings.false_alarm:g}. The real "
        f"false-alarm rate, over all classes together, is {low:.3f} to {high:.3f} (95% interval"
        + (" for independent rows; rows in groups make it wider)." if settings.group else ").")
    )
    print(f"Model: {out}")
