"""Measure what a text model costs to serve, beside another release, with one thread. It needs Unix.

    python benchmarks/serving.py banking77.csv --earlier /path/to/0.2/.venv/bin/python

Each release fits its own default model. Their runs are interleaved, and the figures are medians of
CPU time, so that other work on the machine matters little.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from timed.timing import ONE_THREAD

N_TRAINING_TEXTS = 3000
N_TIMED_TEXTS = 1000
N_SINGLE_TEXTS = 50
N_RUNS = 3
GIGABYTES_PER_RSS_UNIT = (1 if sys.platform == "darwin" else 1024) / 1e9

FIT = """
import nusa, pandas, sys
table = pandas.read_csv("train.csv")
nusa.Model.fit(table.text.tolist(), table.label).save(sys.argv[1])
"""
SERVE = f"""
import json, nusa, resource, sys, time
texts = json.load(open("texts.json"))
model = nusa.Model.load(sys.argv[1])
model.predict(texts[:1])
first = time.process_time()
memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * {GIGABYTES_PER_RSS_UNIT}
model.predict(texts)
batch = time.process_time()
for text in texts[:{N_SINGLE_TEXTS}]:
    model.predict([text])
print(json.dumps({{
    "sentences a second": len(texts) / (batch - first),
    "ms for one sentence": 1000 * (time.process_time() - batch) / {N_SINGLE_TEXTS},
    "seconds to the first prediction": first,
    "GB to the first prediction": memory,
}}))
"""


def main() -> None:
    """Print each release's figures, and their ratios."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV with the columns text and label")
    parser.add_argument("--earlier", help="the command that runs Python with another release")
    args = parser.parse_args()
    pythons = {"this": [sys.executable]}
    if args.earlier:
        pythons["earlier"] = shlex.split(args.earlier)

    table = pd.read_csv(args.table).sample(frac=1, random_state=0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table[:N_TRAINING_TEXTS].to_csv(folder / "train.csv", index=False)
        (folder / "texts.json").write_text(json.dumps(table.text[-N_TIMED_TEXTS:].tolist()))

        def run(release: str, code: str) -> bytes:
            command = [*pythons[release], "-c", code, f"{release}.safetensors"]
            return subprocess.check_output(command, cwd=folder, env=os.environ | ONE_THREAD)

        for release in pythons:
            run(release, FIT)
        runs = [
            json.loads(run(release, SERVE))
            | {"release": release, "MB": (folder / f"{release}.safetensors").stat().st_size / 1e6}
            for _ in range(N_RUNS)
            for release in pythons
        ]
    figures = pd.DataFrame(runs).groupby("release").median().T
    if args.earlier:
        figures["ratio"] = figures.this / figures.earlier
    print(figures.round(3).to_string())


if __name__ == "__main__":
    main()
