"""What `Model.fit` does with its `estimator`: check it, have it fitted, and store it."""

from collections.abc import Sequence
from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from nusa.classifiers.user_estimator import UserEstimator, estimator_name, steps_of
from nusa.detectors.classifier_based import LogitScore
from nusa.detectors.registry import detector_class
from nusa.export.estimators.store import check_on_trial_fit, check_steps, store_estimator
from nusa.fitting import FittedPipeline, ModelConfig
from nusa.io.frames import is_frame
from nusa.io.libraries import to_pandas
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option
from nusa.support.logger import ProgressLogger

STEPS_THAT_KEEP_SAMPLES = frozenset(
    {
        "GaussianProcessClassifier",
        "KernelPCA",
        "KNeighborsClassifier",
        "KNNImputer",
        "NuSVC",
        "SVC",
    }
)


def check_estimator(estimator: Any, config: ModelConfig) -> None:
    """Refuse an estimator that no data could make work, before any data is read."""
    check_steps(estimator)
    if issubclass(detector_class(config.method), LogitScore):
        raise InputError(
            f"{config.method} would score the logits of another classifier than "
            f"{spell_option('estimator')}. Choose another method, or in Python use "
            f"nusa.OpenSetPipeline(classifier=..., detector='{config.method}')."
        )


class OwnEstimator:
    """A user's estimator on its way into a model. `source` is the data as the user gave it."""

    def __init__(
        self, estimator: Any, source: Any, config: ModelConfig, logger: ProgressLogger
    ) -> None:
        check_estimator(estimator, config)
        self.estimator = estimator
        self.name = estimator_name(estimator)
        self.source = source
        self.seed = config.seed
        self.logger = logger

    def prepare(self, schema: Schema, labels: Sequence[Any], x: Array, y: Array) -> UserEstimator:
        """Return it unfitted, as a part of the pipeline, once a trial fit could be stored."""
        if len(labels) == 1:
            raise InputError(
                f"There is only one known class, so {self.name} has nothing to tell apart. Leave "
                f"out {spell_option('estimator')}."
            )
        table = to_pandas(self.source)
        users_frame = table if is_frame(table) else None
        part = UserEstimator(self.estimator, schema, labels, users_frame, self.seed)
        check_on_trial_fit(part, x, y)
        return part

    def store(self, fitted: FittedPipeline) -> None:
        """Replace the pipeline's fitted estimator by its graph, and say what a user should know."""
        part = fitted.pipeline.estimator_
        assert isinstance(part, UserEstimator)
        fitted.pipeline.estimator_ = store_estimator(part, fitted.x)
        self.logger.info(f"{self.name} gives the classes. It is stored as an ONNX graph.")
        for sentence in part.describe_changes():
            self.logger.warning(sentence)
        if _is_fitted(self.estimator):
            self.logger.warning(
                f"{self.name} was already fitted. A copy was fitted anew, since it must not have "
                "seen the calibration samples."
            )
        names = {type(step).__name__ for step in steps_of(self.estimator)}
        for name in sorted(names & STEPS_THAT_KEEP_SAMPLES):
            self.logger.warning(f"{name} keeps training samples, so the model holds them too.")


def _is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True
