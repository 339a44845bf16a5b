"""Compare the default model's accuracy on long texts with that of TF-IDF and a linear model.

    python benchmarks/long_texts.py complaints_sample.csv test.csv

The files are from github.com/ZiyuYan9/consumer_complaints and github.com/tblock/10kGNAD.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import nusa
from nusa.data.batch import Batch
from nusa.support.logger import SILENT

METHODS = ("nusa-auto", "nusa-kernel")
LINEAR_MODELS = {"TF-IDF, SVM": LinearSVC(), "TF-IDF, logistic": LogisticRegression(C=30)}
MIN_CLASS_SIZE = 30
TEST_SHARE = 0.4  # the recipe was chosen on the other texts
KNOWN_SHARE = 0.6
N_CLASS_SPLITS = 5


def distinct_texts(table: pd.DataFrame) -> pd.DataFrame:
    """Return each text once, without the smallest classes."""
    table = table.dropna().drop_duplicates("text")
    return table[table.groupby("label").label.transform("size") >= MIN_CLASS_SIZE]


def measure(table: pd.DataFrame) -> pd.DataFrame:
    """Return each method's figures on the test texts."""
    train, test = train_test_split(
        np.arange(len(table)), test_size=TEST_SHARE, random_state=0, stratify=table.label
    )
    texts, labels = table.text.to_numpy(object), table.label.to_numpy(str)
    figures = {}
    for name, linear in LINEAR_MODELS.items():
        baseline = make_pipeline(TfidfVectorizer(sublinear_tf=True), linear)
        baseline.fit(texts[train], labels[train])
        figures[name] = {"accuracy": baseline.score(texts[test], labels[test])}

    data = nusa.read(texts.tolist(), labels)
    test_samples = data.parts["train"].take(test)
    data = replace(data, parts={"train": data.parts["train"].take(train)})
    batch = Batch(test_samples.x, layers=test_samples.layers)
    classes = np.unique(labels)
    for method in METHODS:
        model = nusa.Model.fit(data, method=method, feedback=SILENT)
        prediction = model.pipeline.predict(batch)
        aurocs = []
        for seed in range(N_CLASS_SPLITS):
            known = np.random.default_rng(seed).permutation(classes)
            known = known[: round(KNOWN_SHARE * len(classes))].tolist()
            open_model = nusa.Model.fit(data, method=method, known=known, feedback=SILENT)
            scores = open_model.pipeline.predict(batch).score
            aurocs.append(roc_auc_score(~np.isin(labels[test], known), scores))
        figures[method] = {
            "accuracy": (np.take(model.classes, prediction.class_index) == labels[test]).mean(),
            "false alarms": prediction.outlier.mean(),
            "AUROC": np.mean(aurocs),
        }
    print(f"{len(train):,} training texts, {len(test):,} test texts, {len(classes)} classes")
    return pd.DataFrame(figures).T


def main() -> None:
    """Print the figures for both sets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("complaints", type=Path)
    parser.add_argument("news", type=Path)
    args = parser.parse_args()

    names = {"Consumer complaint narrative": "text", "Product": "label"}
    tables = {
        "Complaints": pd.read_csv(args.complaints, usecols=list(names)).rename(columns=names),
        "German news": pd.read_csv(args.news, sep=";", quotechar="'", names=["label", "text"]),
    }
    for name, table in tables.items():
        print(f"\n{name}")
        print(measure(distinct_texts(table)).round(3).to_string())


if __name__ == "__main__":
    main()
