"""Time the README's first `nusa run` against an older version of nusa. It needs Unix.

Each version is set up as after `pip install`: its bytecode is compiled, and its numba kernels are
not. It then runs twice, and the second run finds the kernels in the cache. Both versions use the
libraries of this environment. The CPU time includes the worker processes.
"""

import argparse
import compileall
import shutil
import subprocess
import tempfile
from pathlib import Path

from resources import NUSA, Usage, measure

CHECKOUT = Path(__file__).parents[1]
PACKAGES = ("nusa", "experiments/nusa_experiments", "cli/nusa_cli")
RUN = ("run", "--features", "bundled", "--known", "0,2,5,7,9")
CASES = ("First run", "Second run")


def unpack(revision: str, folder: Path) -> Path:
    """Write a git revision of this repository to a folder, and return the folder."""
    archive = folder.with_suffix(".tar")
    subprocess.run(["git", "archive", "--output", archive, revision], cwd=CHECKOUT, check=True)
    shutil.unpack_archive(archive, folder)
    return folder


def install(checkout: Path, folder: Path) -> tuple[str, ...]:
    """Copy a checkout's packages to a folder, and return the command that runs that copy."""
    for package in PACKAGES:
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(checkout / package, folder / Path(package).name, ignore=caches)
    compileall.compile_dir(folder, quiet=1)
    variables = {"PYTHONPATH": folder, "PYTHONSAFEPATH": 1, "NUMBA_CACHE_DIR": folder / "numba"}
    return ("env", *(f"{name}={value}" for name, value in variables.items()), *NUSA)


def print_row(case: str, old: Usage, new: Usage) -> None:
    """Print one row of the Markdown table."""
    print(
        f"| {case} | {old.cpu_seconds:.1f} | {new.cpu_seconds:.1f} "
        f"| {old.cpu_seconds / new.cpu_seconds:.2f} | {old.seconds:.1f} | {new.seconds:.1f} |",
        flush=True,
    )


def compare(older: str, folder: Path) -> None:
    """Run both versions in turn, and print their times."""
    checkout = Path(older) if Path(older).is_dir() else unpack(older, folder / "checkout")
    old_nusa = install(checkout, folder / "old")
    new_nusa = install(CHECKOUT, folder / "new")
    rows = {
        case: (
            measure(*RUN, "--out", folder / f"{case}, old", program=old_nusa),
            measure(*RUN, "--out", folder / f"{case}, new", program=new_nusa),
        )
        for case in CASES
    }
    print("| Case | Older, CPU s | This, CPU s | Ratio | Older, wall s | This, wall s |")
    print("|---|--:|--:|--:|--:|--:|")
    for case, (old, new) in rows.items():
        print_row(case, old, new)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("older", help="the folder of an older checkout, or a git revision")
    with tempfile.TemporaryDirectory() as temporary:
        compare(parser.parse_args().older, Path(temporary))
