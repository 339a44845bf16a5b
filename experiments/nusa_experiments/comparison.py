"""`compare`, the Python form of `nusa run`."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import pandas as pd

from nusa.io.options import parse_list
from nusa.settings.settings import Settings
from nusa.support.files import allow_overwrite
from nusa.support.keywords import suggests_keywords
from nusa.support.logger import DEFAULT_LOGGER
from nusa.support.optional import explain_missing_libraries
from nusa_experiments.evaluation.metrics import METRICS
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.execution.launch import run_settings
from nusa_experiments.execution.summary import RunSummary, advised_studies
from nusa_experiments.store.csv_files import metric_rows, ood_rows

DECIMALS_SHOWN = 3

Names = str | Sequence[str]  # "a,b" or ["a", "b"]
ClassLists = str | int | Sequence[str | int] | Sequence[Sequence[str | int]]


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. Printed, or in a notebook, it shows the ranking and the advice.

    Unknown samples are the positives, and all metrics are fractions from 0 to 1.

    Attributes
    ----------
    ranking : pandas.DataFrame
        A row for each method, indexed by its name, with the highest AUROC first. The columns
        are means over class splits and seeds:

        - `auroc`, `aupr`: the area under the ROC curve, and the average precision.
        - `fpr95`: the false positive rate at a true positive rate of 95%.
        - `tpr_at_5`: the true positive rate at a false positive rate of at most 5%.
        - `oscr`, `accuracy`: the open-set classification rate, and the accuracy on known
          samples. NaN for a method that does not classify.
        - `pixel_auroc`, only for photos with masks: the AUROC of the heat maps' pixels.
        - `seconds`: the CPU time to fit and score.

        If the backbone was trained on the unknown classes of only some class splits, the
        ranking leaves those splits out.
    metrics : pandas.DataFrame
        A row for each class split, method and seed, with the columns of metrics.csv: `known`,
        `n_known`, `method`, `seed`, those of `ranking`, `n_test_known`, `n_test_unknown`,
        `engine`, `protocol` (whether the backbone has "seen" the unknown classes), and `head`
        (whether the method read the "backbone"'s last layer or a small "trained" network).
    outside : pandas.DataFrame
        A row for each class split, method, seed and out-of-distribution (OOD) set, with the
        columns of outside.csv: `known`, `method`, `seed`, `set`, `auroc`, `aupr`, `fpr95`,
        `tpr_at_5`, `aupr_in` and `oscr`. Empty without OOD sets.
    recommended : str or None
        The method to give to `nusa.Model.fit`, or None if the results support no recommendation.
    advice : str
        The recommendation and its reasons, in a few sentences.
    skipped : dict of str to str
        The reason for each method that was not run because it does not suit the data.
    failures : list of str
        A message for each result that failed, and for each skipped method that you named.
    """

    ranking: pd.DataFrame
    metrics: pd.DataFrame
    outside: pd.DataFrame
    recommended: str | None
    advice: str
    skipped: dict[str, str]
    failures: list[str]

    def __repr__(self) -> str:
        """Return the ranking and the advice as text."""
        return f"{self.ranking.round(DECIMALS_SHOWN)}\n\n{self.advice}"

    def _repr_html_(self) -> str:
        return f"{self.ranking.round(DECIMALS_SHOWN)._repr_html_()}<p>{escape(self.advice)}</p>"


@suggests_keywords
@explain_missing_libraries()
def compare(  # noqa: PLR0913 (the public signature lists every option)
    data: Any,
    labels: Any = None,
    *,
    methods: Names | None = None,
    parameters: Mapping[str, Mapping[str, Any]] | None = None,
    seed: int = 0,
    repeats: int = 1,
    evaluate_on: Literal["test", "val"] = "test",
    known: ClassLists | None = None,
    unknown: ClassLists | None = None,
    n_known: int | None = None,
    n_unknown: int | None = None,
    all: bool = False,
    first: int | None = None,
    sample: int | None = None,
    outside: Mapping[str, Any] | str | Path | Sequence[str | Path] | None = None,
    outlier_label: str | int | None = None,
    label: str | int | None = None,
    no_label: bool = False,
    drop: Names | None = None,
    keep: Names | None = None,
    categories: Names | None = None,
    numbers: Names | None = None,
    text: str | int | Sequence[str] | None = None,
    images: str | None = None,
    group: str | int | None = None,
    time: str | int | None = None,
    no_header: bool = False,
    encoding: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    backbone: str | None = None,
    defects: bool = False,
    images_per_class: int | None = None,
    scale: Literal["auto", "none", "standard"] | None = None,
    divide: Literal["auto", "random", "blocks"] | None = None,
    division_seed: int | None = None,
    out: str | Path | None = None,
    redo: Names = (),
    overwrite: bool = False,
    engine: Literal["fast", "reference"] = "fast",
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
) -> Comparison:
    """Compare how well methods detect samples of classes that they were not trained on.

    1. Split each class 60/20/20 into train, validation and test samples, unless the data comes
       with its own splits.
    2. Choose class splits: which classes are known, and which are held out as unknown. By
       default there are up to 20, each with about 30% of the classes unknown. With an
       out-of-distribution (OOD) set there is one, in which every class is known.
    3. For each class split, fit each method on the training samples of the known classes, and
       score the test samples of all classes.
    4. Rank the methods by their mean AUROC, and recommend one.

    Choose other class splits with one of `known`, `unknown`, `n_known`, `n_unknown` and `all`.
    Any list of names may also be given as one string, such as "knn,lof".

    Parameters
    ----------
    data : Dataset, path, data frame, array or list
        What `nusa.read` returns, or anything that it takes: the path of a table, a feature file
        or an image folder; a data frame or an array; a list of texts or images. "bundled" is
        the CIFAR-10 features that come with nusa. A `Dataset` is already read, so of the options
        from `outside` to `division_seed` it takes only the last three.
    labels : array-like of shape (n_samples,), optional
        The class of each sample, for data in memory. Without `labels` or `label`, such data is
        one class.
    methods : list of str, optional
        Names that `nusa methods` lists or `parameters` defines; "FILE.py:Class" for your own
        detector; or the sets "shortlist", "paper" and "all". The default is "paper" for
        CIFAR-10, and otherwise "shortlist".
    parameters : dict, optional
        Hyperparameters by method, such as `{"knn": {"n_neighbors": 10}}`. An entry with the key
        "method" defines a variant under a new name. The value `{"sweep": [1, 5, 50]}` runs a
        variant for each of those values.
    seed : int, default=0
        The seed for training.
    repeats : int, default=1
        The number of seeds, counted up from `seed`.
    evaluate_on : {"test", "val"}, default="test"
        The samples to score. Use "val" to tune hyperparameters.
    known : list, optional
        The known classes, by label or name. `[0, 2]` is one class split, `[[0, 2], [1, 3]]` two.
    unknown : list, optional
        The unknown classes, in the same form.
    n_known : int, optional
        Use every class split with this many known classes.
    n_unknown : int, optional
        Use every class split with this many unknown classes.
    all : bool, default=False
        Use every class split with at least two known classes and one unknown class.
    first : int, optional
        Use only the first so many class splits of each size.
    sample : int, optional
        Use only so many random class splits of each size.
    outside : dict, optional
        OOD sets, as `{name: samples}` or `{name: path}`. Each is scored against the known
        samples, into the result's `outside`. They count in the ranking only if every class is
        known.
    outlier_label : str or int, optional
        The label of samples that belong to no class. They become an OOD set.
    label : str, optional
        The column of a table that holds the labels. In a file, the default is the column named
        "label", "class" or "target".
    no_label : bool, default=False
        Take all samples as one class.
    drop : list of str, optional
        Columns that are not features.
    keep : list of str, optional
        Columns that are features, although they look like row numbers, ids, dates or free text.
    categories : list of str, optional
        Columns to read as categorical, with letter case kept.
    numbers : list of str, optional
        Columns to read as numbers, although they look like codes, dates or row numbers.
    text : str or sequence of str, optional
        The columns of texts to embed, as one text.
    images : str, optional
        A column of image paths, absolute or relative to the table's folder.
    group : str, optional
        A column, such as a patient's id, whose equal values stay in the same split.
    time : str, optional
        A column that orders the samples in time, so that they are split in time blocks.
    no_header : bool, default=False
        The file has no header row. Its columns are named "1", "2", and so on.
    encoding : str, optional
        The text encoding of the file, if it is not UTF-8.
    decimal : {"point", "comma"}, optional
        The decimal mark of the file. By default it is inferred.
    backbone : str, optional
        The frozen network that embeds images ("timm:NAME") or texts (the name or folder of a
        sentence-transformers model).
    defects : bool, default=False
        Look for small defects in photos: nusa-auto then scores their patches too.
    images_per_class : int, optional
        Use at most this many images of each class.
    scale : {"auto", "none", "standard"}, optional
        Whether to standardise the features. "auto" does unless they are embeddings. The default
        is "auto", or what a `Dataset` was read with.
    divide : {"auto", "random", "blocks"}, optional
        How to split the samples: at random, or in blocks of consecutive samples. "auto" uses
        blocks if neighbouring samples are dependent. The default is as for `scale`.
    division_seed : int, optional
        The seed for splitting the samples and for drawing class splits. The default is 0, or
        what a `Dataset` was read with.
    out : str or Path, optional
        A run folder to keep the results in, for `nusa report`. A later call with the same data
        computes only the results that the folder lacks. By default nothing is kept.
    redo : list of str, optional
        Methods whose results in `out` are discarded and computed again.
    overwrite : bool, default=False
        Replace the CSV files in `out` even if they were edited. No result is discarded.
    engine : {"fast", "reference"}, default="fast"
        "fast" shares work between methods and class splits. "reference" fits each on its own.
    device : str, default="auto"
        "auto", "cpu", "cuda", "cuda:N" or "mps", for the backbone. The methods run on the CPU.
    workers : int, optional
        The number of local processes. By default, as many as the cores and memory allow.
        A short run then starts none.
    scheduler : str, optional
        The address of a Dask scheduler, to compute on its cluster.

    Returns
    -------
    Comparison
        The ranking, the metrics of every result, and a recommendation. A method that fails
        raises no error: it is logged, and listed in `failures`.

    Raises
    ------
    nusa.InputError
        If the data or an option cannot be used, or `out` holds another experiment.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nusa_experiments import compare
    >>> x, y = load_iris(return_X_y=True)
    >>> result = compare(x, y, n_unknown=1, methods=["knn", "pca"], workers=1)
    >>> result.ranking.shape  # two methods; six metrics and the seconds
    (2, 7)
    >>> result.metrics.known.unique().tolist()
    ['0 1', '0 2', '1 2']
    """
    settings = _settings_from_arguments(locals())
    with allow_overwrite(overwrite), nullcontext(out) if out else TemporaryDirectory() as folder:
        summary = run_settings(
            settings, Path(folder), parse_list(redo), DEFAULT_LOGGER, data=data, labels=labels
        )
        comparison = _comparison(summary)
    for failure in comparison.failures:
        DEFAULT_LOGGER.warning(f"Failed: {failure}")
    return comparison


def _settings_from_arguments(arguments: Mapping[str, Any]) -> Settings:
    """Return the validated settings among the arguments of `compare`."""
    # Defaults are left unset, because a `Dataset` refuses any reading option that is set.
    given = {
        name: arguments[name]
        for name, parameter in inspect.signature(compare).parameters.items()
        if name in Settings.model_fields and arguments[name] is not parameter.default
    }
    return Settings.checked(given, "compare")


def _comparison(summary: RunSummary) -> Comparison:
    """Return the results of a run, which are read from its folder."""
    studies = advised_studies(summary)
    results = [result for advised in studies for result in advised.study.results.values()]
    # Protocols are never averaged together. The last is the fairest: "unseen" follows "seen".
    ranking = studies[-1].ranking if studies else None
    advice = studies[-1].advice if studies else None
    settings = {name: method.config for name, method in summary.methods.items()}
    return Comparison(
        ranking=_ranking_frame(ranking),
        metrics=pd.DataFrame(metric_rows(results, summary.description, settings)),
        outside=pd.DataFrame(ood_rows(results, summary.description)),
        recommended=advice.method if advice else None,
        advice=advice.text if advice else "No class split has a result from every method.",
        skipped=summary.skipped,
        failures=[f"{name}: {reason}" for name, reason in summary.failed()],
    )


def _ranking_frame(ranking: Ranking | None) -> pd.DataFrame:
    """Return each method's mean metrics. Without a ranking, the frame has no rows."""
    rows = {}
    if ranking is not None:
        for method in ranking.methods:
            means = {
                name: ranking.mean(method, name)
                for name in METRICS
                if ranking.has_metric(method, name)
            }
            rows[method] = means | {"seconds": ranking.seconds(method)}
    frame = pd.DataFrame(list(rows.values()), columns=[*METRICS, "seconds"])
    if ranking is not None and ranking.pixel_auroc:
        frame["pixel_auroc"] = [ranking.pixel_auroc.get(method, float("nan")) for method in rows]
    return frame.set_axis(pd.Index(list(rows), name="method"))
