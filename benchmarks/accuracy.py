"""Measure the default model's test accuracy with all classes known, against gradient boosting.

Both are given the same four fifths of the samples, from which the model must also calibrate.
"""

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from nusa import Dataset, Model
from nusa.support.logger import SILENT
from suite_command import mean_over_seeds, suite_parser
from suite_data import BUSINESS_TABLES, EMBEDDED, HELD_OUT, TABLES, predict, train_test_split

N_SEEDS = 3  # of the split into training and test samples
MAX_NATIVE_CATEGORIES = 255


def new_boosting(data: Dataset) -> Pipeline:
    """Return unfitted gradient boosting that reads the data's categories natively."""
    categorical = list(data.schema.categorical)
    encoder = OrdinalEncoder(
        max_categories=MAX_NATIVE_CATEGORIES,
        handle_unknown="use_encoded_value",
        unknown_value=np.nan,
    )
    return make_pipeline(
        make_column_transformer((encoder, categorical), remainder="passthrough"),
        HistGradientBoostingClassifier(
            categorical_features=list(range(len(categorical))) or None,
            early_stopping=False,
            l2_regularization=1,
            random_state=0,
        ),
    )


def measure(data: Dataset, seed: int) -> dict[str, float]:
    """Return the accuracies on one split, and the model's AUROC on any labelled outliers."""
    train, test, _ = train_test_split(data, seed)
    model = Model.fit(train, feedback=SILENT)
    prediction = predict(model, train, test)
    predicted_labels = np.array(train.classes.values)[prediction.class_index]
    metrics = {"default": float((predicted_labels == test.y).mean())}
    if data.schema.kind == "table":
        samples = train.parts["train"]
        metrics["boosting"] = new_boosting(train).fit(samples.x, samples.y).score(test.x, test.y)
        metrics["difference"] = metrics["default"] - metrics["boosting"]
    if data.outlier_label is not None:
        outliers = data.parts["train"].select_classes(data.classes.others(train.classes.values))
        scores = np.r_[prediction.score, predict(model, train, outliers).score]
        metrics["OOD AUROC"] = roc_auc_score(np.arange(len(scores)) >= len(test.y), scores)
    return metrics


def main() -> None:
    """Print the metrics of each data set, and their means over the tables that are not held out."""
    args = suite_parser(__doc__, TABLES | BUSINESS_TABLES | HELD_OUT | EMBEDDED).parse_args()
    table = mean_over_seeds(args, measure, N_SEEDS)
    print(table.round(3).to_string())
    means = table[table.index.isin([*TABLES, *BUSINESS_TABLES])].mean()
    print(f"Means over the tables:\n{means.round(4).to_string()}")


if __name__ == "__main__":
    main()
