"""`nusa.find_suspects`: the training samples that are probably mislabelled, or of no class."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nusa.api.reading import given_options, known_names, read_dataset
from nusa.detectors.registry import DEFAULT_METHOD
from nusa.fitting import ModelConfig
from nusa.monitoring.suspects import list_suspects
from nusa.support.keywords import suggests_keywords
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger
from nusa.support.optional import explain_missing_libraries


@suggests_keywords
@explain_missing_libraries()
def find_suspects(  # noqa: PLR0913 (a public signature lists every option)
    x: Any,
    y: Any = None,
    *,
    label: str | None = None,
    method: str = DEFAULT_METHOD,
    parameters: Mapping[str, Any] | None = None,
    seed: int = 0,
    known: Sequence[Any] | str = (),
    outliers: Any = None,
    feedback: ProgressLogger = DEFAULT_LOGGER,
) -> pd.DataFrame:
    """Return the training samples that are probably mislabelled, or of no class.

    1. Deal the samples to five folds, or ten if they are few. Dependent samples share a fold.
    2. Fit `method` without each fold in turn, and classify and score that fold. If samples are
       dependent, classify them once more, in folds that keep only identical samples together.
    3. List each sample for which another class is at least four times as likely as its label,
       that is far from all classes, or that alone has its label.

    Where classes overlap, the list also has rightly labelled samples. Read it from the top.

    Parameters
    ----------
    x : DataFrame, array-like, list of str or of images, path or Dataset
        The training data, as for `Model.fit`. For the options of reading it, such as `text`,
        `group` or `drop`, pass a `Dataset` from `nusa.read`.
    y : array-like of shape (n_samples,), optional
        The labels of data in memory.
    label : str, optional
        The column with the labels.
    method, parameters, seed, known, outliers
        As in `Model.fit`.
    feedback : ProgressLogger, optional
        Receives progress, and each choice that is made for you.

    Returns
    -------
    DataFrame
        A row for each suspect, the most suspect first. "row" counts the samples from 1, or "file"
        names the image, as in `nusa predict`. "label" is the given class, "suggested" the
        likeliest one or None for an outlier, and "reason" says why it is listed. If `x` is a pandas
        data frame or series, the index is that of its rows.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nusa
    >>> wine = load_wine(as_frame=True).frame.sample(frac=1, random_state=0)
    >>> wine.loc[5, "target"] = 2  # it is of class 0
    >>> suspects = nusa.find_suspects(wine, label="target")
    >>> int(suspects.index[0]), suspects.suggested.iloc[0]
    (5, 0)
    """
    settings = {"method": method, "parameters": dict(parameters or {}), "seed": seed}
    config = ModelConfig.checked(settings, "find_suspects")
    config.check()
    options = given_options("find_suspects", label=label)
    data = read_dataset(x, options, y, "auto", feedback)
    suspects = list_suspects(data, config, feedback, known=known_names(known), outliers=outliers)
    if isinstance(x, pd.DataFrame | pd.Series) and "row" in suspects:
        suspects.index = x.index[suspects.row - 1]
    return suspects
