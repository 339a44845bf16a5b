"""Gradient boosting with an isolation forest, and what a user would do with them afterwards."""

import json
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.model_selection import cross_val_predict

from peers.base import FALSE_ALARM_RATE, Peer, classify

N_REFERENCE_ROWS = 2000
N_COLUMNS_NAMED = 3
N_FOLDS = 5
N_GROUPS = 5
SUSPECT_PROBABILITY = 0.2
OPSETS = {"": 18, "ai.onnx.ml": 3}


class TablePeer(Peer):
    """Both models at their defaults. The first training rows set the threshold."""

    def __init__(self, x: pd.DataFrame, y: pd.Series) -> None:
        self.classifier = HistGradientBoostingClassifier(random_state=0).fit(x, y)
        self.detector = IsolationForest(random_state=0).fit(x)
        self.reference = x[:N_REFERENCE_ROWS]
        self.calibrate(self.reference)

    @staticmethod
    def read(path: str | Path) -> tuple[pd.DataFrame, pd.Series]:
        """Return the features and the labels of a CSV."""
        table = pd.read_csv(path)
        return table.drop(columns="label"), table["label"]

    def columns(self, x: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return the classes and the outlier scores."""
        return classify(self.classifier, x) | {"score": -self.detector.score_samples(x)}

    def calibrate(self, x: pd.DataFrame) -> None:
        """Set the threshold from known rows."""
        self.set_threshold(-self.detector.score_samples(x))

    def explain(self, x: pd.DataFrame) -> dict[str, np.ndarray]:
        """Predict, and name the columns whose median would lower an outlier's score most."""
        prediction = self.predict(x)
        flagged = x[prediction["outlier"]]
        medians = self.reference.median()
        reset = pd.concat(flagged.assign(**{name: medians[name]}) for name in x)
        scores = -self.detector.score_samples(reset).reshape(x.shape[1], len(flagged)).T
        names = x.columns.to_numpy()[scores.argsort(axis=1)[:, :N_COLUMNS_NAMED]]
        why = np.full(len(x), "", object)
        why[prediction["outlier"]] = [", ".join(row) for row in names]
        return prediction | {"why": why}

    def evaluate(self, x: pd.DataFrame, y: pd.Series) -> dict[str, Any]:
        """Return scikit-learn's metrics. A label that the model lacks is an unknown class."""
        prediction = self.predict(x)
        unknown = ~y.isin(self.classifier.classes_)
        truth = y.mask(unknown, "unknown").to_numpy()
        answer = np.where(prediction["outlier"], "unknown", prediction["nearest_class"])
        return {
            "auroc": metrics.roc_auc_score(unknown, prediction["score"]),
            "by_class": metrics.classification_report(truth, answer, output_dict=True),
            "confusion": metrics.confusion_matrix(truth, answer).tolist(),
        }

    def review(self, x: pd.DataFrame) -> dict[str, Any]:
        """Test the number of outliers and each column's distribution, and cluster the outliers."""
        from sklearn.cluster import KMeans

        flagged = x[self.predict(x)["outlier"]]
        count = stats.binomtest(len(flagged), len(x), FALSE_ALARM_RATE, alternative="greater")
        return {
            "p_value": count.pvalue,
            "column_p_values": stats.ks_2samp(self.reference, x).pvalue.tolist(),
            "groups": KMeans(N_GROUPS, random_state=0).fit_predict(flagged).tolist(),
        }

    def export(self, out: str | Path) -> None:
        """Write each of the two models as an ONNX file, named after `out`."""
        from skl2onnx import to_onnx

        example = self.reference[:1].to_numpy(np.float32)
        for name, model in {"classifier": self.classifier, "detector": self.detector}.items():
            graph = to_onnx(model, example, target_opset=OPSETS)
            Path(f"{out}-{name}.onnx").write_bytes(graph.SerializeToString())


def find_suspects(x: pd.DataFrame, y: pd.Series) -> pd.Series:
    """Return the labels that are unlikely out of fold, the least likely first, as cleanlab does."""
    classifier = HistGradientBoostingClassifier(random_state=0)
    probabilities = cross_val_predict(classifier, x, y, cv=N_FOLDS, method="predict_proba")
    own = pd.Series(probabilities[np.arange(len(y)), pd.factorize(y, sort=True)[0]])
    return own[own < SUSPECT_PROBABILITY].sort_values()


def suspects_file(train: str, out: str) -> None:
    """Do what `nusa fit --suspects` does."""
    x, y = TablePeer.read(train)
    joblib.dump(TablePeer(x, y), f"{out}.joblib")
    find_suspects(x, y).to_csv(out)


def why_file(model: str, new: str, out: str) -> None:
    """Do what `nusa predict --why` does."""
    x, _ = TablePeer.read(new)
    pd.DataFrame(joblib.load(model).explain(x)).to_csv(out)


def evaluate_file(model: str, new: str, out: str) -> None:
    """Do what `nusa evaluate` does, without its page."""
    Path(out).write_text(json.dumps(joblib.load(model).evaluate(*TablePeer.read(new))))


def calibrate_file(model: str, known: str, out: str) -> None:
    """Do what `nusa calibrate` does."""
    x, _ = TablePeer.read(known)
    peer = joblib.load(model)
    peer.calibrate(x)
    joblib.dump(peer, out)


def review_file(model: str, new: str, out: str) -> None:
    """Do what `nusa review` does, without its page."""
    x, _ = TablePeer.read(new)
    Path(out).write_text(json.dumps(joblib.load(model).review(x)))


def export_file(model: str, out: str) -> None:
    """Do what `nusa export` does."""
    joblib.load(model).export(out)
