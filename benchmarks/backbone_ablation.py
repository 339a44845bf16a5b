r"""Measure what each part of `nusa-auto`'s recipe for a classifier's backbone adds.

It takes feature files with a last layer, early layers, a validation split and the OOD sets `near`
and `far`. It prints the mean AUROC of those sets against the validation split, and reads no test
sample.

    nusa extract-features --data cifar10 --weights bundled --out bundled.npz \
      --outside near=val_tin.txt --outside far=trashnet
    python benchmarks/backbone_ablation.py bundled.npz
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import nusa
from nusa.data.batch import Batch
from nusa.detectors.auto.backbone_score import WEIGHTS, ComponentWeights
from nusa.detectors.auto.layer_term import take_rows
from nusa.fitting import backbone_heads
from nusa.support.arrays import Array
from nusa.support.logger import SILENT
from nusa_experiments.evaluation.metrics import ood_set_metrics

BASELINES = ("energy", "gen", "fdbd", "nusa-kernel")


def ablated_scores(pipeline: nusa.OpenSetPipeline, samples: Batch) -> dict[str, Array]:
    """Return the score of a fitted `nusa-auto`, and the same without each of its terms."""
    detector = pipeline.detector_
    x = np.asarray(samples.x, np.float64)
    output = detector.classifier_.forward(x)
    share = detector.classifier_.nystroem_.null_space_share(output.kernel)
    weighted = detector.chosen.backbone_score_.standardized_components(x, share) * WEIGHTS
    terms = dict(zip(ComponentWeights._fields, weighted.T, strict=True))
    terms["early_layers"], _ = detector.read_layers(samples.layers, output.logits)
    whole = pipeline.outlier_score(samples)
    return {"nusa-auto": whole} | {f"without {name}": whole - term for name, term in terms.items()}


def measure(path: Path) -> pd.DataFrame:
    """Return the AUROC of each score on each validation OOD set of one network."""
    data = nusa.read(path)
    [(classes, last_layer)] = backbone_heads(data).items()
    train, val = (data.parts[name].select_classes(classes) for name in ("train", "val"))
    ood = {name: Batch(x, layers=data.ood_layers[name]) for name, x in data.ood_sets.items()}
    # The layers of known samples stand in for a near set whose colours and textures are ordinary.
    rows = np.random.default_rng(0).choice(len(val.y), len(ood["near"].x))
    ood["near, known layers"] = Batch(ood["near"].x, layers=take_rows(val.layers, rows))
    sets = {"known": Batch(val.x, layers=val.layers)} | ood

    scores: dict[str, dict[str, Array]] = {name: {} for name in sets}
    for method in (*BASELINES, "nusa-auto"):
        pipeline = nusa.OpenSetPipeline(
            classifier=None,
            detector=method,
            range_guard=None,
            calibrator=None,
            scale="embedding",
            backbone_layer=last_layer,
        ).fit(Batch(train.x, layers=train.layers), train.y, logger=SILENT)
        for name, samples in sets.items():
            if method in BASELINES:
                scores[name][method] = pipeline.outlier_score(samples)
            else:
                scores[name] |= ablated_scores(pipeline, samples)
    aurocs = {
        name: {
            score: ood_set_metrics(known, scores[name][score])["auroc"]
            for score, known in scores["known"].items()
        }
        for name in ood
    }
    return pd.DataFrame(aurocs)


def main() -> None:
    """Print the means over the feature files."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("features", type=Path, nargs="+")
    results = pd.concat([measure(path) for path in parser.parse_args().features])
    print(results.groupby(level=0, sort=False).mean().round(4).to_string())


if __name__ == "__main__":
    main()
