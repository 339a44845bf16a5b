"""A classifier beside an outlier detector, with the scripts that fit and apply the two."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

FALSE_ALARM_RATE = 0.05


class Peer(ABC):
    """A model that its constructor fits, from the samples and labels that `read` gives."""

    threshold: float

    @staticmethod
    @abstractmethod
    def read(path: str | Path) -> tuple[Any, Any]:
        """Return the samples of a file or a folder, and their labels."""

    @abstractmethod
    def columns(self, x: Any) -> dict[str, np.ndarray]:
        """Return the samples' outlier `score`, and any `nearest_class` and `confidence`."""

    def set_threshold(self, known_scores: np.ndarray) -> None:
        """Set the threshold from the scores of known samples."""
        self.threshold = np.quantile(known_scores, 1 - FALSE_ALARM_RATE)

    def predict(self, x: Any) -> dict[str, np.ndarray]:
        """Return the columns, and which samples are outliers."""
        columns = self.columns(x)
        return columns | {"outlier": columns["score"] > self.threshold}

    @classmethod
    def fit_file(cls, train: str, out: str) -> None:
        """Do what `nusa fit` does."""
        joblib.dump(cls(*cls.read(train)), out)

    @classmethod
    def predict_file(cls, model: str, new: str, out: str) -> None:
        """Do what `nusa predict` does."""
        x, _ = cls.read(new)
        pd.DataFrame(joblib.load(model).predict(x)).to_csv(out)


def classify(classifier: Any, x: Any) -> dict[str, np.ndarray]:
    """Return the classes and their probabilities, from one pass of a scikit-learn classifier."""
    probabilities = classifier.predict_proba(x)
    return {
        "nearest_class": classifier.classes_[probabilities.argmax(axis=1)],
        "confidence": probabilities.max(axis=1),
    }
