"""Compare `nusa fit --defects` with PatchCore on three sets of defect photos.

Both are fitted on the same good photos. The recipe was chosen on one half of the test photos, and
the figures are of the other half, unless you ask for the first with --half development.
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import nusa
from defect_data import SETS, is_held_back, lay_out, object_of
from nusa.api.model import Model
from nusa.data.batch import Batch
from nusa.io.masks import MASK_SIDE
from nusa.persistence.model_file import model_to_state
from nusa.support.arrays import Array
from nusa.support.logger import SILENT
from nusa_experiments.evaluation.pixels import pixel_metrics, pooled_auroc

METHODS = ("nusa-auto", "nusa-kernel")  # the second scores whole photos
N_BOOTSTRAPS = 2000


class Answers(NamedTuple):
    """What a method gives for the test photos."""

    scores: Array
    heat_maps: Array | None = None
    flagged: Array | None = None
    n_bytes: float = np.nan  # without the backbone


def patchcore_answers(folder: Path, photos: list[Path], cache: Path) -> dict[str, Answers]:
    """Return PatchCore's answers, which take minutes, and are therefore kept in `cache`."""
    if not cache.exists():
        from patchcore import PatchCore

        model = PatchCore().fit(sorted(folder.glob("train/*/*")))
        reweighted, largest, heat_maps = zip(*map(model.score, photos), strict=True)
        n_bytes = model.bank.nbytes
        np.savez(
            cache, reweighted=reweighted, largest=largest, heat_maps=heat_maps, n_bytes=n_bytes
        )
    stored = np.load(cache)
    n_bytes = int(stored["n_bytes"])
    return {
        "PatchCore": Answers(stored["reweighted"], stored["heat_maps"], n_bytes=n_bytes),
        "PatchCore without Eq. 7": Answers(stored["largest"], n_bytes=n_bytes),
    }


def nusa_answers(data: nusa.Dataset, batch: Batch, method: str) -> Answers:
    """Return the answers of a model with the default settings."""
    start = time.process_time()
    model = Model.fit(data, method=method, feedback=SILENT)
    print(f"  {method}: fitted in {time.process_time() - start:.1f} CPU s, without the embedding")
    prediction = model.pipeline.predict(batch)
    term = model.pipeline.defect_term
    _, parts = model_to_state(model._contents())
    del parts["backbone"]
    return Answers(
        scores=prediction.score,
        heat_maps=None if term is None else term.patch_scores(batch.layers, prediction.class_index),
        flagged=prediction.outlier,
        n_bytes=sum(array.nbytes for state in parts.values() for array in state.values()),
    )


def read_test_photos(data: nusa.Dataset, photos: list[Path]) -> tuple[Batch, Array]:
    """Return the features and the masks of the test photos, which are sorted by their folder."""
    good = data.parts["test"]
    by_kind = {kind: Batch(x, layers=data.ood_layers[kind]) for kind, x in data.ood_sets.items()}
    by_kind["good"] = Batch(good.x, layers=good.layers)
    masks = data.ood_masks | {"good": np.zeros((len(good.x), MASK_SIDE, MASK_SIDE), bool)}
    kinds = list(dict.fromkeys(photo.parent.name for photo in photos))
    batch = Batch.concatenate([by_kind[kind] for kind in kinds])
    return batch, np.concatenate([masks[kind] for kind in kinds])


def measure(answers: Answers, is_defect: Array, masks: Array, rows: Array) -> dict[str, Any]:
    """Return the metrics on some of the test photos."""
    good, defects = rows & ~is_defect, rows & is_defect
    metrics = {"AUROC": roc_auc_score(is_defect[rows], answers.scores[rows])}
    if (maps := answers.heat_maps) is not None:
        by_set = pixel_metrics(maps[good], {"all": maps[defects]}, {"all": masks[defects]})
        metrics["Pixel AUROC"] = pooled_auroc(by_set)
    if (flagged := answers.flagged) is not None:
        metrics |= {"FPR": flagged[good].mean(), "TPR": flagged[defects].mean()}
    return metrics | {"MB": answers.n_bytes / 1e6}


def resampled_leads(ours: Array, theirs: Array, is_defect: Array, objects: Array) -> Array:
    """Return our lead in AUROC on bootstrap samples of the photographed objects."""
    rng = np.random.default_rng(0)
    members = [np.flatnonzero(objects == name) for name in np.unique(objects)]
    leads = []
    while len(leads) < N_BOOTSTRAPS:
        rows = np.concatenate([members[i] for i in rng.integers(len(members), size=len(members))])
        if is_defect[rows].any() and not is_defect[rows].all():
            aurocs = [roc_auc_score(is_defect[rows], scores[rows]) for scores in (ours, theirs)]
            leads.append(aurocs[0] - aurocs[1])
    return np.array(leads)


def main() -> None:
    """Print the metrics of each set and their means, and an interval for our lead."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that defect_data.py describes.")
    parser.add_argument("work", type=Path, help="For links to the photos, and PatchCore's answers.")
    parser.add_argument("--half", choices=["held-back", "development"], default="held-back")
    arguments = parser.parse_args()

    results, leads = {}, []
    for name in SETS:
        folder = lay_out(arguments.data, name, arguments.work)
        photos = sorted(folder.glob("test/*/*"))
        rows = np.array(list(map(is_held_back, photos))) == (arguments.half == "held-back")
        is_defect = np.array([photo.parent.name != "good" for photo in photos])
        print(f"{name}: {(rows & ~is_defect).sum()} good photos, {(rows & is_defect).sum()} not")
        data = nusa.read(folder, defects=True)
        batch, masks = read_test_photos(data, photos)
        answers = {method: nusa_answers(data, batch, method) for method in METHODS}
        answers |= patchcore_answers(folder, photos, arguments.work / f"{name}-patchcore.npz")
        for method, of_method in answers.items():
            results[name, method] = measure(of_method, is_defect, masks, rows)
        objects = np.array(list(map(object_of, photos)))
        ours, theirs = (answers[method].scores[rows] for method in ("nusa-auto", "PatchCore"))
        leads.append(resampled_leads(ours, theirs, is_defect[rows], objects[rows]))

    table = pd.DataFrame.from_dict(results, orient="index")
    print(table.round(3).to_string())
    print(table.groupby(level=1, sort=False).mean().round(3).to_string())
    low, high = np.quantile(np.mean(leads, axis=0), [0.025, 0.975])
    print(f"95% interval of nusa-auto's lead over PatchCore in mean AUROC: {low:.3f} to {high:.3f}")


if __name__ == "__main__":
    main()
