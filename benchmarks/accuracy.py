"""With all classes known: the default model's accuracy on test rows, beside gradient boosting's."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from nusa import Model
from nusa.settings.settings import Experiment
from nusa.support.logger import SILENT
from nusa_experiments.execution.preparation import prepare
from suite_data import EMBEDDED, TABLES, read


def measure(folder, name):
    data = prepare(read(folder, name), Experiment(), SILENT)[0]
    train, test = (
        data.parts[part].select_classes(data.classes.values) for part in ("train", "test")
    )
    given = replace(data, parts={"train": train, "val": data.parts["val"]}, ood_sets={})
    model = Model.fit(given, feedback=SILENT)

    def decide(x):
        return model.decision.decide(model.schema.recode(x, data.schema))

    nearest, _, verdict = decide(test.x)
    found = {"default": (np.array(data.classes.values)[nearest] == test.y).mean()}
    if name in TABLES:
        boosting = HistGradientBoostingClassifier(
            categorical_features=list(data.schema.categorical) or None,
            early_stopping=False,
            l2_regularization=1,
            random_state=0,
        )
        found["boosting"] = boosting.fit(train.x, train.y).score(test.x, test.y)
    for outside in data.ood_sets.values():
        scores = np.r_[verdict.score, decide(outside).verdict.score]
        found["outside AUROC"] = roc_auc_score(np.arange(len(scores)) >= len(test.y), scores)
    print(name, found, flush=True)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the suite's folder")
    parser.add_argument("sets", nargs="*", default=[*TABLES, *EMBEDDED])
    flags = parser.parse_args()
    table = pd.DataFrame({name: measure(flags.data, name) for name in flags.sets}).T
    print(table.round(3).to_string(), table[table.index.isin(TABLES)].mean().round(4), sep="\n")
