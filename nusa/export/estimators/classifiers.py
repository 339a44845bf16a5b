"""Fitted classifiers as parts of a graph. Each function mirrors `predict` and `predict_proba`.

Each takes the classifier, its input in the graph, and a `sample` of that input as the classifier
gets it in Python, which shows the dtypes and whether it is sparse.
"""

import json
from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse
from scipy.special import logit

from nusa.classifiers.decision_tree import from_histogram_boosting, from_scikit_learn
from nusa.export.estimators import trees
from nusa.export.estimators.columns import Columns, NotStorableError
from nusa.export.estimators.converter import convert_step
from nusa.export.estimators.transformers import transform
from nusa.export.graph import Value


class Answer(NamedTuple):
    """A classifier's outputs, in the order of its `classes_`."""

    predicted: Value
    probabilities: Value | None


def classify(classifier: Any, columns: Columns, sample: Any) -> Answer:
    """Return the outputs of a fitted classifier."""
    if hasattr(classifier, "best_estimator_"):  # a search for hyperparameters
        return classify(classifier.best_estimator_, columns, sample)
    return CLASSIFIERS.get(type(classifier).__name__, _converted)(classifier, columns, sample)


def _converted(classifier: Any, columns: Columns, sample: Any) -> Answer:
    [labels, scores], _ = convert_step(classifier, columns)
    classes = classifier.classes_
    if classes.dtype.kind in "OU":
        keys = {"keys_strings": classes.tolist()}
    else:
        labels = labels.cast(np.int64)
        keys = {"keys_int64s": classes.astype(int).tolist()}
    indices = list(range(len(classes)))
    predicted = labels.op("LabelEncoder", domain="ai.onnx.ml", values_int64s=indices, **keys)
    probabilities = scores.cast(np.float64) if hasattr(classifier, "predict_proba") else None
    return Answer(predicted.op("Reshape", [-1, 1]), probabilities)


def _pipeline(pipeline: Any, columns: Columns, sample: Any) -> Answer:
    if len(pipeline) > 1:
        columns = transform(pipeline[:-1], columns)
        for _, step in pipeline.steps[:-1]:
            sample = step.transform(sample) if hasattr(step, "transform") else sample
    return classify(pipeline[-1], columns, sample)


def _voting(voting: Any, columns: Columns, sample: Any) -> Answer:
    voters = [name for name, voter in voting.estimators if voter != "drop"]
    weights = np.ones(len(voting.estimators)) if voting.weights is None else voting.weights
    weight_of = dict(zip(dict(voting.estimators), map(float, weights), strict=True))
    total = columns.matrix.zero_column()
    for name in voters:
        predicted, votes = classify(voting.named_estimators_[name], columns, sample)
        if voting.voting == "hard" or votes is None:
            votes = predicted.op("Equal", np.arange(len(voting.classes_))).cast(np.float64)
        total += votes * weight_of[name]
    return Answer(total.argmax(), total / total.sum() if voting.voting == "soft" else None)


def _linear(model: Any, columns: Columns, sample: Any) -> Answer:
    weight = np.atleast_2d(model.coef_).astype(np.float64)
    logits = columns.as_numbers() @ weight.T + np.asarray(model.intercept_, np.float64)
    answer = _from_logits(logits, len(weight))
    return answer if hasattr(model, "predict_proba") else Answer(answer.predicted, None)


def _support_vectors(svc: Any, columns: Columns, sample: Any) -> Answer:
    """Return the class that wins most of the contests between two classes."""
    n_classes = len(svc.classes_)
    if svc.break_ties or svc.kernel not in ("linear", "poly", "rbf"):
        return _converted(svc, columns, sample)
    # For two classes, scikit-learn shows these with the opposite sign to libsvm's.
    sign = -1 if len(svc.intercept_) == 1 else 1
    coefficients = sign * csr_array(svc.dual_coef_).toarray()
    class_of_vector = np.repeat(np.arange(n_classes), svc.n_support_)
    kernel = _kernel(svc, columns.as_numbers())
    # For each class, what its vectors add to its contest with each of the other classes.
    sums = [
        kernel.columns(np.flatnonzero(own)) @ coefficients[:, own].T
        for own in class_of_vector == np.arange(n_classes)[:, None]
    ]
    all_sums = kernel.graph.column_stack(*sums)
    first, second = np.array(list(combinations(range(n_classes), 2))).T
    decisions = (
        all_sums.columns(first * (n_classes - 1) + second - 1)
        + all_sums.columns(second * (n_classes - 1) + first)
        + sign * svc.intercept_
    )
    first_wins = (decisions > 0.0).cast(np.float64)
    one_hot = np.eye(n_classes)
    votes = first_wins @ (one_hot[first] - one_hot[second]) + one_hot[second].sum(axis=0)
    if not hasattr(svc, "predict_proba"):
        return Answer(votes.argmax(), None)
    return Answer(votes.argmax(), _converted(svc, columns, sample).probabilities)


def _kernel(svc: Any, x: Value) -> Value:
    vectors = csr_array(svc.support_vectors_).toarray()
    gamma = float(svc._gamma)
    if svc.kernel == "linear":
        return x @ vectors.T
    if svc.kernel == "poly":
        return (x @ vectors.T * gamma + float(svc.coef0)).op("Pow", float(svc.degree))
    centre = vectors.mean(axis=0)  # far from the origin, the distances would lose digits
    return ((x - centre).squared_distances(vectors - centre) * -gamma).exp()


def _forest(forest: Any, columns: Columns, sample: Any) -> Answer:
    members = [from_scikit_learn(tree.tree_) for tree in getattr(forest, "estimators_", [forest])]
    total = trees.sum_of_trees(_as_float32(columns.as_numbers()), members, len(forest.classes_))
    return Answer(total.argmax(), total / float(len(members)))


def _gradient_boosting(model: Any, columns: Columns, sample: Any) -> Answer:
    if model.init not in (None, "zero"):
        raise NotStorableError("GradientBoostingClassifier has an estimator as its `init`")
    members = [
        from_scikit_learn(tree.tree_, model.learning_rate, output)
        for (_, output), tree in np.ndenumerate(model.estimators_)
    ]
    n_outputs = model.estimators_.shape[1]
    logits = trees.sum_of_trees(_as_float32(columns.as_numbers()), members, n_outputs)
    logits += model._raw_predict_init(np.zeros((1, len(columns)), np.float32))
    return _from_logits(logits * (2.0 if model.loss == "exponential" else 1.0), n_outputs)


def _histogram_boosting(model: Any, columns: Columns, sample: Any) -> Answer:
    if model.is_categorical_ is not None:  # it encodes those columns, and puts them first
        encoder = model._preprocessor.named_transformers_["encoder"]
        parts = [transform(encoder, columns.select(np.flatnonzero(model.is_categorical_)))]
        if not model.is_categorical_.all():
            parts.append(columns.select(np.flatnonzero(~model.is_categorical_)))
        columns = Columns.side_by_side(parts)
    members = [
        from_histogram_boosting(predictor, output)
        for predictors in model._predictors
        for output, predictor in enumerate(predictors)
    ]
    n_outputs = model.n_trees_per_iteration_
    total = trees.sum_of_trees(columns.as_numbers(), members, n_outputs)
    return _from_logits(total + model._baseline_prediction, n_outputs)


def _lightgbm(model: Any, columns: Columns, sample: Any) -> Answer:
    dump = model.booster_.dump_model()
    n_outputs = dump["num_tree_per_iteration"]
    members = [
        trees.from_lightgbm(tree["tree_structure"], index % n_outputs)
        for index, tree in enumerate(dump["tree_info"])
    ]
    logits = trees.sum_of_trees(_with_category_codes(columns, sample), members, n_outputs)
    if dump["average_output"]:
        logits /= len(members) / n_outputs
    return _from_logits(logits, n_outputs)


def _xgboost(model: Any, columns: Columns, sample: Any) -> Answer:
    learner = json.loads(model.get_booster().save_raw("json"))["learner"]
    if model.booster not in (None, "gbtree"):
        raise NotStorableError(f"XGBoost's booster is '{model.booster}', and not 'gbtree'")
    forest = learner["gradient_booster"]["model"]
    members = list(map(trees.from_xgboost, forest["trees"], forest["tree_info"]))
    n_outputs = max(forest["tree_info"]) + 1
    base_score = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float64)

    x = _as_float32(_with_category_codes(columns, sample))
    missing = 0.0 if issparse(sample) else float(np.float32(model.missing))
    x = x.op("Equal", missing).where(np.nan, x)
    intercept = logit(base_score) if n_outputs == 1 else base_score
    return _from_logits(trees.sum_of_trees(x, members, n_outputs) + intercept, n_outputs)


def _with_category_codes(columns: Columns, sample: Any) -> Value:
    """Return the columns as numbers, with pandas' codes for those of the dtype "category"."""
    tables = {}
    for position, dtype in enumerate(getattr(sample, "dtypes", ())):
        if isinstance(dtype, pd.CategoricalDtype):
            codes = dtype.categories.get_indexer(columns.categories[position])
            tables[position] = np.where(codes < 0, np.nan, codes)
    return columns.as_numbers(tables)


def _as_float32(x: Value) -> Value:
    """Return the values rounded to float32, as doubles."""
    return x.cast(np.float32).cast(np.float64)


def _from_logits(logits: Value, n_outputs: int) -> Answer:
    """Return the softmax. One output is the log-odds of the second class."""
    if n_outputs == 1:
        logits = logits * np.array([0.0, 1.0])
    odds = (logits - logits.max()).exp()
    return Answer(logits.argmax(), odds / odds.sum())


# By name, so that LightGBM and XGBoost need not be installed.
CLASSIFIERS: dict[str, Callable[[Any, Columns, Any], Answer]] = {
    "DecisionTreeClassifier": _forest,
    "ExtraTreeClassifier": _forest,
    "ExtraTreesClassifier": _forest,
    "GradientBoostingClassifier": _gradient_boosting,
    "HistGradientBoostingClassifier": _histogram_boosting,
    "LGBMClassifier": _lightgbm,
    "LinearDiscriminantAnalysis": _linear,
    "LinearSVC": _linear,
    "LogisticRegression": _linear,
    "LogisticRegressionCV": _linear,
    "NuSVC": _support_vectors,
    "Pipeline": _pipeline,
    "RandomForestClassifier": _forest,
    "RidgeClassifier": _linear,
    "RidgeClassifierCV": _linear,
    "SVC": _support_vectors,
    "VotingClassifier": _voting,
    "XGBClassifier": _xgboost,
    "XGBRFClassifier": _xgboost,
}
