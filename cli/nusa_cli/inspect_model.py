"""The command `nusa inspect`."""

import json
from typing import Annotated, Any

from nusa.support.errors import format_names
from nusa_cli import options
from nusa_cli.options import switch
from nusa_cli.terminal import MAX_CLASSES_PRINTED, print_line, print_paragraph, print_table

EXAMPLES = ("nusa inspect model.safetensors", "nusa inspect model.safetensors --json")
MAX_COLUMNS_PRINTED = 60
MAX_CATEGORIES_PRINTED = 4


def command(
    model: options.ModelFile,
    *,
    as_json: Annotated[bool, switch("--json", "Print everything, as JSON.")] = False,
) -> None:
    """Show what a model expects, and what it holds."""
    from nusa.api.model import Model

    facts = Model.load(model, device="cpu").inspect()
    if as_json:
        print(json.dumps(facts, indent=1, allow_nan=False))
        return
    for title, text in _summary(facts).items():
        if text:
            print_paragraph(f"{title}: {text}", indent=2)
    if facts["columns"]:
        print_line()
        _print_columns(facts["columns"])
    print_line()
    print_paragraph(f"Training data: {facts['training_data']['text']}", indent=2)
    for part in facts["training_data"]["parts"]:
        print_paragraph(f"- {part['part'].replace('_', ' ')}: {part['text']}", indent=2)


def _summary(facts: dict[str, Any]) -> dict[str, str | None]:
    classes = facts["classes"]
    parameters = ", ".join(f"{key}={value}" for key, value in facts["parameters"].items())
    return {
        "Input": _describe_input(facts),
        f"Classes ({len(classes):,})": format_names(classes, MAX_CLASSES_PRINTED),
        "Label column": facts["label"],
        "Method": facts["method"] + (f" ({parameters})" if parameters else ""),
        "Classifier": facts["classifier"],
        "False-alarm rate": _describe_rate(facts),
        "Fitted on": facts["source"],
        "Fitted with": ", ".join(f"{name} {number}" for name, number in facts["versions"].items()),
    }


def _describe_input(facts: dict[str, Any]) -> str:
    if facts["kind"] == "image" and facts["backbone"]:
        return f"images, embedded by {facts['backbone']}"
    if not facts["columns"]:
        return f"an array of {facts['n_features']:,} numeric columns"
    table = f"a table with {len(facts['columns']):,} column(s)"
    return f"{table}; its text is embedded by {facts['backbone']}" if facts["backbone"] else table


def _describe_rate(facts: dict[str, Any]) -> str:
    low, high = facts["false_alarm_interval"]
    thresholds = "a threshold for each class" if facts["per_class"] else "one threshold"
    samples = "recent samples" if facts["calibrated_again"] else "samples"
    return (
        f"{100 * facts['false_alarm_rate']:g}% (95% interval: {low:.1%} to {high:.1%}); "
        f"{thresholds}, {facts['threshold']}; calibrated on {facts['calibration_samples']:,} "
        f"{samples}"
    )


def _print_columns(columns: list[dict[str, Any]]) -> None:
    missing = {True: "accepted", False: "flagged", None: ""}
    rows = [
        [each["name"], each["type"], missing[each.get("may_be_missing")], _accepted_values(each)]
        for each in columns[:MAX_COLUMNS_PRINTED]
    ]
    header = ["Column", "Type", "If missing", "Values that are in range"]
    print_table(header, rows, n_left_aligned=len(header))
    if len(columns) > MAX_COLUMNS_PRINTED:
        print_line(f"and {len(columns) - MAX_COLUMNS_PRINTED:,} more; --json lists them all")


def _accepted_values(column: dict[str, Any]) -> str:
    if column["type"] == "category":
        names = format_names(column["categories"], MAX_CATEGORIES_PRINTED)
        return f"{names}, or a new one" if column["may_be_new"] else names
    if column.get("range") is None:
        return "any"
    ends = dict.fromkeys(f"{end:.4g}" for end in column["range"])  # a constant is shown once
    return " to ".join(ends) + (f" {column['unit']}" if column["unit"] else "")
