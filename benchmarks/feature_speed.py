"""Time each feature beside its peer, on made-up inputs and one thread. It needs Unix.

    python benchmarks/feature_speed.py [FEATURE…]

It prints a Markdown table. Each ratio is the peer's CPU time over ours, so above 1 we are faster.
The peers are in peers/, and the inputs and the calls in timed/. For the table model in Python and
ONNX see table_speed.py, and for `nusa run` speed.py.
"""

import argparse
import compileall
import os
import sys
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from timed.timing import HEADER, ONE_THREAD

# Each function yields the feature's rows. Its module is imported only if it is needed.
FEATURES = {
    "table": "timed.models:time_table",
    "embeddings": "timed.models:time_embeddings",
    "text": "timed.models:time_text",
    "photos": "timed.models:time_photos",
    "defects": "timed.models:time_defects",
    "estimator": "timed.models:time_estimator",
    "suspects": "timed.table_tools:time_suspects",
    "why": "timed.table_tools:time_why",
    "evaluate": "timed.table_tools:time_evaluate",
    "calibrate": "timed.table_tools:time_calibrate",
    "review": "timed.table_tools:time_review",
    "export": "timed.table_tools:time_export",
    "extract-features": "timed.networks:time_extraction",
    "benchmark": "timed.networks:time_benchmark",
}
PACKAGES = ("nusa", "nusa_cli", "nusa_experiments")


def main() -> None:
    """Print the rows of the features that are named, or of all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=", ".join(FEATURES))
    names = parser.parse_args().features or list(FEATURES)
    if unknown := set(names) - set(FEATURES):
        parser.error(f"there is no feature {min(unknown)}; choose from {', '.join(FEATURES)}")

    os.environ.update(ONE_THREAD)  # before NumPy or torch is imported
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    for package in PACKAGES:  # pip compiles what it installs, and so the peers' libraries
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=1)

    print(HEADER)
    with TemporaryDirectory() as folder, chdir(folder):
        for name in names:
            for row in resolve_name(FEATURES[name])():
                print(row, flush=True)
    usage = os.times()
    seconds = usage.user + usage.system + usage.children_user + usage.children_system
    print(f"In all: {seconds:.0f} CPU seconds", file=sys.stderr)


if __name__ == "__main__":
    main()
