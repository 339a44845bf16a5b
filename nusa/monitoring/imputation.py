"""Fill in a column that has gone missing, from a sample's class and its other numeric columns.

The class's centre alone would break any relation among the columns, such as a total that is the
sum of others. The samples would then stay outliers, and look like a new class.
"""

import numpy as np

from nusa.monitoring.reference import ReferenceStatistics
from nusa.monitoring.scan import Samples
from nusa.support.arrays import Array

MIN_SAMPLES_PER_PREDICTOR = 3


def fit_imputation(samples: Samples, column: int, reference: ReferenceStatistics) -> Array | None:
    """Return the coefficients of a regression on the samples that pass, or None if too few do."""
    if column not in reference.numeric_columns:
        return None
    residuals = samples.x[:, column] - reference.centres_[samples.predicted, column]
    rows = ~samples.outlier & ~np.isnan(residuals)
    predictors = _predictors(samples.x[rows], samples.predicted[rows], column, reference)
    if rows.sum() < MIN_SAMPLES_PER_PREDICTOR * predictors.shape[1]:
        return None
    return np.linalg.lstsq(predictors, residuals[rows], rcond=None)[0]


def impute(
    x: Array, labels: Array, column: int, coefficients: Array | None, reference: ReferenceStatistics
) -> Array:
    """Return each sample's likely value in a column. Without coefficients, its class's centre."""
    centres = reference.centres_[labels, column]
    if coefficients is None:
        return centres
    return centres + _predictors(x, labels, column, reference) @ coefficients


def _predictors(x: Array, labels: Array, column: int, reference: ReferenceStatistics) -> Array:
    """Return the standardized residuals of the other numeric columns, and the class one-hot."""
    others = np.setdiff1d(reference.numeric_columns, [column])
    scales = reference.pooled_scales()[others]
    residuals = (x[:, others] - reference.centres_[:, others][labels]) / scales
    return np.hstack([np.nan_to_num(residuals), np.eye(reference.n_classes)[labels]])
