"""`Model`: read data, fit a calibrated pipeline, save it, and use it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from nusa.api.predicting import (
    join_batches,
    model_reader,
    pipeline_for,
    predict_batches,
)
from nusa.api.reading import given_options, known_names, read_dataset
from nusa.api.streaming import stream_predictions
from nusa.api.training import fit_model
from nusa.calibration.calibrator import ConformalCalibrator
from nusa.data.labelled import LabelledSource
from nusa.detectors.registry import DEFAULT_METHOD, method_name
from nusa.fitting import ModelConfig
from nusa.io.options import DecimalMark
from nusa.monitoring.heat_maps import require_defect_term, score_patches
from nusa.monitoring.profile import ColumnProfile
from nusa.monitoring.reference import ReferenceStatistics
from nusa.persistence.model_file import ModelContents, read_model, write_model
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import Prediction
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.schema import Schema
from nusa.support.errors import InputError, format_names
from nusa.support.files import allow_overwrite
from nusa.support.keywords import suggests_keywords
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger
from nusa.support.optional import explain_missing_libraries

if TYPE_CHECKING:
    from nusa.monitoring.evaluation import Evaluation
    from nusa.monitoring.review import Review

Names = Sequence[str] | str


@dataclass(frozen=True, repr=False)
class Model:
    """An open-set classifier for tables, arrays, text or images, which can be saved.

    It gives each sample one of the known classes, or flags it as an outlier, at a false-alarm rate
    that you choose. Make one with `Model.fit` or `Model.load`.

    Attributes
    ----------
    classes : list
        The labels of the known classes.
    pipeline : OpenSetPipeline
        The fitted and calibrated parts.
    embedder : Embedder or None
        The pretrained network that turns images or texts into the pipeline's input.
    profile : ColumnProfile or None
        The usual values of each column in each class, for `why=True` and `review`.
    metadata : dict
        The "settings" that it was fitted with, the source of its "features", and the versions in
        its "environment". "data_options" are those with which the training data was read.
        "estimator" names your own estimator, if it has one.
    reference : ReferenceStatistics or None
        Averages of each class, by which `review` tells a shift from a new class. The models of
        releases 0.1 and 0.2 have none.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nusa import Model
    >>> wine = load_wine(as_frame=True).frame
    >>> model = Model.fit(wine, label="target", known=[0, 1], divide="random")
    >>> prediction = model.predict(wine.iloc[[0, 177]])  # one wine of class 0, one of class 2
    >>> prediction.outlier.tolist()
    [False, True]
    """

    classes: list[Any]
    pipeline: OpenSetPipeline
    embedder: Embedder | None
    profile: ColumnProfile | None
    metadata: dict[str, Any]
    reference: ReferenceStatistics | None = None

    @classmethod
    @suggests_keywords
    @explain_missing_libraries()
    def fit(  # noqa: PLR0913 (a public signature lists every option)
        cls,
        x: Any,
        y: Any = None,
        calibration_x: Any = None,
        *,
        labels: Any = None,
        method: str = DEFAULT_METHOD,
        parameters: Mapping[str, Any] | None = None,
        estimator: Any = None,
        false_alarm_rate: float = 0.05,
        threshold: Literal["conformal", "classical"] = "conformal",
        per_class: bool = False,
        seed: int = 0,
        known: Sequence[Any] | str = (),
        outliers: Any = None,
        label: str | None = None,
        no_label: bool = False,
        outlier_label: str | None = None,
        drop: Names = (),
        keep: Names = (),
        categories: Names = (),
        numbers: Names = (),
        text: str | Sequence[str] | None = None,
        images: str | None = None,
        group: str | None = None,
        time: str | None = None,
        divide: Literal["auto", "random", "blocks"] | None = None,
        division_seed: int | None = None,
        scale: Literal["auto", "none", "standard"] | None = None,
        no_header: bool = False,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        backbone: str | None = None,
        defects: bool = False,
        images_per_class: int | None = None,
        outside: Mapping[str, Any] | Names | None = None,
        device: str = "auto",
        feedback: ProgressLogger = DEFAULT_LOGGER,
    ) -> Self:
        """Fit a model on samples of the known classes, and calibrate its threshold.

        1. Read the data, and infer the type of each column.
        2. Set calibration samples aside: `calibration_x`, else the data's own validation split,
           else a fifth of the samples. Small data is calibrated out of fold instead.
        3. Fit the encoder, the classifier and the detector on the rest.
        4. Set the range guard and the threshold, so that about `false_alarm_rate` of new samples
           of the known classes are flagged.

        Parameters
        ----------
        x : DataFrame, array-like, list of str or of images, path or Dataset
            The training data. A path may name a table, an .npz feature file or a folder of images.
            A `Dataset` from `nusa.read` is already read, so of the options from `label` on it takes
            only `divide`, `division_seed` and `scale`.
        y : array-like of shape (n_samples,), optional
            The labels of data in memory. Without `y` or `label` that data is one class.
        calibration_x : same form as `x`, optional
            Samples of the known classes to calibrate on. They need no labels. If they have the
            label column, or class folders, those of other classes are left out. A file is read
            with the same `encoding`, `decimal` and `no_header` as `x`.
        labels : array-like of shape (n_samples,), optional
            The same as `y`, under the name that `read` and `compare` use.
        method : str, default="nusa-auto"
            The name of a built-in detector that can be saved, such as "knn", "mahalanobis" or
            "energy". For a detector of your own, use `OpenSetPipeline`.
        parameters : mapping, optional
            The method's own parameters, such as `{"n_neighbors": 10}`.
        estimator : scikit-learn classifier or pipeline, LGBMClassifier or XGBClassifier, optional
            Gives the classes and the confidence, while `method` still gives the outlier score. A
            copy is fitted on the training samples, and stored as an ONNX graph. It gets a table's
            feature columns by name, or the embedding of a text or an image. It needs the extra
            "estimator".
        false_alarm_rate : float, default=0.05
            The share of known samples that may be flagged as outliers.
        threshold : {"conformal", "classical"}, default="conformal"
            "classical" uses the method's own rule, which few have and which may miss the rate.
        per_class : bool, default=False
            Give each predicted class its own threshold. That evens out the classes' false alarms,
            and usually catches fewer outliers.
        seed : int, default=0
            Decides the method's randomness.
        known : sequence or str, optional
            The classes to fit on. By default all.
        outliers : same form as `x`, optional
            Confirmed outliers, which the default method learns from. It stores them masked.
            "knn-ratio" learns from them too, and stores them as they are.
        label : str, optional
            The column with the labels. For a file the default is the one named "label", "class" or
            "target".
        no_label : bool, default=False
            The data has no labels, and is one class.
        outlier_label : str, optional
            A label that marks examples of outliers, not a class.
        drop : sequence of str or str, optional
            Columns that are not features. Here and below, a string is split at its commas.
        keep : sequence of str or str, optional
            Columns to keep even if they look like row numbers, ids, dates or free text.
        categories : sequence of str or str, optional
            Columns to treat as categorical whatever they hold.
        numbers : sequence of str or str, optional
            Columns to read as numbers, although they look like codes, dates or row numbers.
        text : str or sequence of str, optional
            The columns of texts to embed, as one text. It needs the extra "text".
        images : str, optional
            A column of image paths, absolute or relative to the table's folder.
        group : str, optional
            A column, such as a patient's id, whose equal values mark dependent samples. They are
            never split between training and calibration.
        time : str, optional
            A column of numbers or dates. Samples are split in consecutive blocks of that order.
        divide : {"auto", "random", "blocks"}, optional
            How to split. "auto", the default, keeps near-duplicates and correlated consecutive
            samples together. "random" does neither, and "blocks" always uses consecutive blocks.
        division_seed : int, optional
            Decides the split and the folds. The default is 0.
        scale : {"auto", "none", "standard"}, optional
            Whether to standardize the columns. "auto", the default, does unless they are an
            embedding.
        no_header : bool, default=False
            The file has no row of column names. Its columns are then named "1", "2", ...
        encoding : str, optional
            The text encoding of the file. The default is UTF-8.
        decimal : {"point", "comma"}, optional
            The decimal mark of numbers in the file. By default it is detected.
        backbone : str, optional
            The pretrained network that embeds images, such as "timm:resnet18.a1_in1k", or the
            sentence-transformers model that embeds text.
        defects : bool, default=False
            Look for small defects in photos: nusa-auto then scores their patches too.
        images_per_class : int, optional
            Use at most this many images of each class.
        outside : mapping of str to data, optional
            Out-of-distribution sets. Fitting never uses them: the option is accepted so that the
            same options serve `read`, `compare` and `fit`.
        device : str, default="auto"
            Where the backbone runs: "cpu", "cuda", "mps" or "auto".
        feedback : ProgressLogger, optional
            Receives progress, and each choice that is made for you. By default those choices go to
            the `logging` logger "nusa" as warnings.

        Returns
        -------
        Model
            Ready for `predict`, `review` and `save`.

        Raises
        ------
        InputError
            If the data or an option cannot be used. The message says what to change.

        Examples
        --------
        >>> from sklearn.datasets import load_digits
        >>> from nusa import Model
        >>> x, y = load_digits(return_X_y=True)
        >>> model = Model.fit(x[:1200], y[:1200], calibration_x=x[1200:], false_alarm_rate=0.01)
        >>> model.predict([x[0], 16 - x[0]]).outlier.tolist()  # a digit, and its negative
        [False, True]
        """
        if y is not None and labels is not None:
            raise InputError("Give the labels as y or as labels, not both.")
        y = labels if y is None else y
        settings = {
            "method": method,
            "parameters": dict(parameters or {}),
            "false_alarm_rate": false_alarm_rate,
            "threshold": threshold,
            "per_class": per_class,
            "seed": seed,
        }
        config = ModelConfig.checked(settings, "Model.fit")
        config.check()
        own_estimator = None
        if estimator is not None:
            from nusa.api.own_estimator import (
                OwnEstimator,  # it imports scikit-learn, which is slow
            )

            own_estimator = OwnEstimator(estimator, x, config, feedback)
        options = given_options(
            "Model.fit",
            label=label,
            no_label=no_label,
            outlier_label=outlier_label,
            drop=drop,
            keep=keep,
            categories=categories,
            numbers=numbers,
            text=text,
            images=images,
            group=group,
            time=time,
            divide=divide,
            division_seed=division_seed,
            scale=scale,
            no_header=no_header,
            encoding=encoding,
            decimal=decimal,
            backbone=backbone,
            defects=defects,
            images_per_class=images_per_class,
            outside=outside,
        )
        contents = fit_model(
            read_dataset(x, options, y, device, feedback),
            config,
            feedback,
            label_name=getattr(y, "name", None),
            known=known_names(known),
            calibration_x=calibration_x,
            outliers=outliers,
            estimator=own_estimator,
        )
        return cls(**contents._asdict())

    @classmethod
    @explain_missing_libraries()
    def load(cls, path: str | Path, device: str = "auto", backbone: str | None = None) -> Self:
        """Read a model that this or an earlier release saved. The file holds no code.

        Parameters
        ----------
        path : str or Path
            The .safetensors file.
        device : str, default="auto"
            Where the backbone runs: "cpu", "cuda", "mps" or "auto".
        backbone : str, optional
            For a model of text, a folder or another name that has a copy of its encoder.

        Returns
        -------
        Model
        """
        return cls(**read_model(Path(path), device, backbone)._asdict())

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model as one safetensors file.

        Parameters
        ----------
        path : str or Path
            An existing file there is replaced only if it is a model, as nusa wrote it.
        overwrite : bool, default=False
            Replace the file whatever it holds.
        """
        with allow_overwrite(overwrite):
            write_model(Path(path), self._contents())

    @suggests_keywords
    @explain_missing_libraries()
    def predict(  # noqa: PLR0913 (a public signature lists every option)
        self,
        x: Any,
        *,
        false_alarm_rate: float | None = None,
        carry: Names = (),
        why: bool = False,
        heatmaps: str | Path | None = None,
        no_header: bool = False,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        feedback: ProgressLogger = DEFAULT_LOGGER,
    ) -> Prediction:
        """Return each sample's likeliest known class, and whether it is an outlier.

        Parameters
        ----------
        x : DataFrame, dict, array-like, list of str or of images, or path
            Samples in the form that the model was fitted on, or a file or folder of them. Columns
            are matched by name. A dict is one sample, and a single string is always a path.
        false_alarm_rate : float, optional
            Use this rate in place of the model's own.
        carry : sequence of str or str, optional
            Input columns, such as an id, to copy into the result.
        why : bool, default=False
            For each flagged sample, name the columns that most make it an outlier.
        heatmaps : str or Path, optional
            For a model of `defects`: a folder for a PNG of each flagged photo, which shows where
            it is unusual. `extra["heatmap"]` has their paths. Only unchanged heat maps there are
            replaced, and those of an earlier call are removed.
        no_header : bool, default=False
            The file has no row of column names.
        encoding : str, optional
            The text encoding of the file. The default is UTF-8.
        decimal : {"point", "comma"}, optional
            The decimal mark of numbers in the file. By default each cell is read by itself. Where
            both marks would do, the model's decides, unless the file's delimiter implies the other.
        feedback : ProgressLogger, optional
            Receives progress and warnings.

        Returns
        -------
        Prediction
            With an entry for every sample. One that cannot be read is an outlier with a `problem`.
        """
        batches = self.stream(
            x,
            false_alarm_rate=false_alarm_rate,
            carry=carry,
            why=why,
            heatmaps=heatmaps,
            no_header=no_header,
            encoding=encoding,
            decimal=decimal,
            feedback=feedback,
        )
        return join_batches(list(batches), x, feedback)

    @suggests_keywords
    def stream(  # noqa: PLR0913 (a public signature lists every option)
        self,
        x: Any,
        *,
        false_alarm_rate: float | None = None,
        carry: Names = (),
        why: bool = False,
        heatmaps: str | Path | None = None,
        no_header: bool = False,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        workers: int | Literal["auto"] | None = None,
        feedback: ProgressLogger = DEFAULT_LOGGER,
    ) -> Iterator[Prediction]:
        """Predict one batch at a time, so that a file of any size takes little memory.

        Parameters
        ----------
        x, false_alarm_rate, carry, why, heatmaps, no_header, encoding, decimal, feedback
            As in `predict`. The heat maps are written after the last batch.
        workers : int or "auto", optional
            Score a large table in this many processes, each with one thread. "auto" takes the
            available cores, up to four. They are forked on Linux, and spawned elsewhere. A model
            of arrays, texts or images, or with your own estimator, does not use them.

        Returns
        -------
        iterator of Prediction
            For consecutive batches of samples.
        """
        return stream_predictions(
            self,
            x,
            false_alarm_rate=false_alarm_rate,
            carry=carry,
            why=why,
            heatmaps=heatmaps,
            file_options={"no_header": no_header, "encoding": encoding, "decimal": decimal},
            workers=workers,
            logger=feedback,
        )

    @explain_missing_libraries()
    def patch_scores(self, x: Any, *, feedback: ProgressLogger = DEFAULT_LOGGER) -> np.ndarray:
        """Return the numbers behind the heat maps of a model that was fitted with `defects`.

        Parameters
        ----------
        x, feedback
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_photos, 16, 16)
            How unusual each patch is, from the top left, in standard deviations above the worst
            patches of an average training photo. NaN for a photo that cannot be scored.
        """
        term = require_defect_term(self.pipeline, "patch_scores")
        batches = model_reader(self, {}, (), feedback).batches(x)
        return np.concatenate(
            [score_patches(term, batch, self.pipeline.predict(batch)) for batch in batches]
        )

    @suggests_keywords
    @explain_missing_libraries()
    def review(
        self,
        x: Any,
        *,
        false_alarm_rate: float | None = None,
        carry: Names = (),
        no_header: bool = False,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        feedback: ProgressLogger = DEFAULT_LOGGER,
    ) -> "Review":
        """Tell whether a batch shows nothing, a new class or a shift of the known classes.

        Parameters
        ----------
        x, false_alarm_rate, carry, no_header, encoding, decimal, feedback
            As in `predict`.

        Returns
        -------
        Review
            With the candidate new classes, the columns that shifted, and what to do.
        """
        from nusa.monitoring.review import review_samples

        pipeline = pipeline_for(self.pipeline, [x], false_alarm_rate, feedback)
        file_options = {"no_header": no_header, "encoding": encoding, "decimal": decimal}
        reader = model_reader(self, file_options, carry, feedback)
        return review_samples(
            predict_batches(pipeline, reader.batches(x), profile=None),
            pipeline,
            self.profile,
            self.classes,
            reference=self.reference,
            metadata=self.metadata,
            source=x,
        )

    @suggests_keywords
    @explain_missing_libraries()
    def evaluate(  # noqa: PLR0913 (a public signature lists every option)
        self,
        x: Any,
        y: Any = None,
        *,
        label: str | None = None,
        outside: Mapping[str, Any] | Names | None = None,
        against: "Model | Sequence[Model] | Mapping[str, Model] | None" = None,
        name: str = "model",
        group: str | None = None,
        known: Sequence[Any] | str = (),
        false_alarm_rate: float | None = None,
        carry: Names = (),
        no_header: bool = False,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        feedback: ProgressLogger = DEFAULT_LOGGER,
    ) -> "Evaluation":
        """Measure the model on labelled samples that it was not fitted or calibrated on.

        A label that the model lacks is an unknown class, whose samples it should flag.

        Parameters
        ----------
        x : DataFrame, array-like, list of str or of images, or path
            As in `predict`. A folder of images has a subfolder for each class.
        y : array-like of shape (n_samples,), optional
            The labels, if `x` does not have them.
        label : str, optional
            The column with the labels. By default the model's, or "label", "class" or "target".
        outside : mapping of str to data, optional
            Out-of-distribution sets by name, in the form of `x`. All their samples are unknown.
        against : Model, sequence of Model or mapping of str to Model, optional
            Other models, to measure and compare on the same samples.
        name : str, default="model"
            What the results call this model.
        group : str, optional
            A column whose equal values mark dependent samples, which widens the intervals. By
            default the model's, if `x` has it.
        known : sequence or str, optional
            For a model that was fitted without labels, those that are its one class.
        false_alarm_rate, no_header, encoding, decimal, feedback
            As in `predict`.
        carry : sequence of str or str, optional
            Columns, such as an id, to show with each mistake.

        Returns
        -------
        Evaluation
            Its `metrics` are this model's figures.

        Examples
        --------
        >>> from sklearn.datasets import make_blobs
        >>> from nusa import Model
        >>> x, y = make_blobs(1200, n_features=8, centers=4, random_state=0)
        >>> model = Model.fit(x[:600], y[:600], known=[0, 1, 2])
        >>> metrics = model.evaluate(x[600:], y[600:]).metrics  # class 3 is unknown
        >>> metrics["accuracy"], metrics["caught"]
        (1.0, 1.0)
        """
        from nusa.api.evaluating import Candidate, evaluate_models, name_models

        file_options = {"no_header": no_header, "encoding": encoding, "decimal": decimal}
        ood_sets = given_options("Model.evaluate", outside=outside).outside
        sources = [x, *ood_sets.values()]
        candidates = {
            key: Candidate(
                model,
                pipeline=pipeline_for(model.pipeline, sources, false_alarm_rate, feedback),
                reader=model_reader(model, file_options, carry, feedback),
            )
            for key, model in name_models(self, against, name).items()
        }
        samples = LabelledSource(source=x, y=y, label=label, group=group)
        evaluation = evaluate_models(candidates, samples, ood_sets, known_names(known))
        for caveat in evaluation.caveats:
            feedback.warning(caveat)
        return evaluation

    @suggests_keywords
    @explain_missing_libraries()
    def calibrate(  # noqa: PLR0913 (a public signature lists every option)
        self,
        x: Any,
        y: Any = None,
        *,
        false_alarm_rate: float | None = None,
        label: str | None = None,
        group: str | None = None,
        divide: Literal["auto", "random", "blocks"] | None = None,
        no_header: bool = False,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        feedback: ProgressLogger = DEFAULT_LOGGER,
    ) -> Self:
        """Return a new model, whose threshold and range guard are set from recent known samples.

        That restores the false-alarm rate after the known classes have shifted. The classifier and
        the detector stay as they are, and so does this model.

        Parameters
        ----------
        x : DataFrame, array-like, list of str or of images, or path
            Samples of the known classes that the model was not fitted on, as for `predict`. A rate
            r needs at least 1 / r − 1 of them. Keep a table's rows in the order of time.
        y, label
            As in `evaluate`, but not needed. Samples that are labelled as another class are left
            out.
        false_alarm_rate : float, optional
            The new model's rate. By default this one's.
        group : str, optional
            A column whose equal values mark dependent samples. By default the model's, if `x`
            has it.
        divide : {"auto", "random", "blocks"}, optional
            Which other samples are dependent, as in `fit`. By default the same as there.
        no_header, encoding, decimal
            As in `predict`.
        feedback : ProgressLogger, optional
            Is told what the range guard now accepts, and warned if samples look unknown.

        Returns
        -------
        Model

        Raises
        ------
        InputError
            If there are too few samples for the rate.

        Examples
        --------
        >>> from sklearn.datasets import make_blobs
        >>> from nusa import Model
        >>> x, y = make_blobs(3000, n_features=4, random_state=0)
        >>> model = Model.fit(x[:1000], y[:1000], method="mahalanobis")
        >>> drifted = x[1000:] + [0, 0, 0, 1.5]
        >>> newer = model.calibrate(drifted[:1000])
        >>> [bool(each.predict(drifted[1000:]).outlier.mean() < 0.08) for each in (model, newer)]
        [False, True]
        """
        from nusa.api.recalibration import recalibrate

        file_options = {"no_header": no_header, "encoding": encoding, "decimal": decimal}
        reader = model_reader(self, file_options, (), feedback)
        samples = LabelledSource(source=x, y=y, label=label, group=group)
        model = replace(self, pipeline=pipeline_for(self.pipeline, [x], None, feedback))
        return replace(model, **recalibrate(model, samples, reader, false_alarm_rate, divide))

    @suggests_keywords
    @explain_missing_libraries()
    def export(
        self,
        path: str | Path,
        *,
        overwrite: bool = False,
        false_alarm_rate: float | None = None,
        with_encoder: bool = False,
        with_layers: bool = False,
        feedback: ProgressLogger = DEFAULT_LOGGER,
    ) -> None:
        """Write the pipeline as one ONNX file, once onnxruntime has given the same predictions.

        It needs the extra "onnx". For text and images, the file's input is the embedding, unless
        the encoder is included.

        Parameters
        ----------
        path : str or Path
            The .onnx file. An existing file is replaced only if it is an unchanged export.
        overwrite : bool, default=False
            Replace the file whatever it holds.
        false_alarm_rate : float, optional
            Use this rate in place of the model's own.
        with_encoder : bool, default=False
            Include the encoder of texts or images. The file then takes token ids or pixels, and
            reads the encoder's layers as `predict` does.
        with_layers : bool, default=False
            If the model reads earlier layers of its encoder, the file takes each as an input
            x_LAYER. By default it decides as `predict` does for features without their layers.
        feedback : ProgressLogger, optional
            Receives warnings.
        """
        from nusa.api.exporting import export_model

        with allow_overwrite(overwrite):
            export_model(
                self,
                Path(path),
                false_alarm_rate=false_alarm_rate,
                with_encoder=with_encoder,
                with_layers=with_layers,
                logger=feedback,
            )

    def inspect(self) -> dict[str, Any]:
        """Return what the model expects and holds, as `nusa inspect --json` prints it.

        Returns
        -------
        dict
            Among others the "columns" with their types, the "classes", the "method", the
            "false_alarm_rate", the "versions", and what its file shows of the "training_data".

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from nusa import Model
        >>> wine = load_wine(as_frame=True).frame
        >>> facts = Model.fit(wine, label="target", method="knn").inspect()
        >>> facts["columns"][0]["name"], facts["training_data"]["level"]
        ('alcohol', 'samples')
        """
        from nusa.api.inspection import inspect_model

        return inspect_model(self, self._contents())

    def summary(self) -> pd.DataFrame:
        """Return how the model did on its calibration samples, with a row for each class.

        Returns
        -------
        DataFrame
            "rows" is the number of samples, "false_alarms" the share of them that is flagged, and
            "accuracy" the share with the right class. `calibration_x` has no labels, so then the
            classes are the predicted ones, and there is no accuracy.
        """
        from nusa.api.inspection import summary_frame

        return summary_frame(self.pipeline.summary_, self.classes)

    @property
    def method(self) -> str:
        """The name of the detector's method."""
        return method_name(self.pipeline.detector_)

    @property
    def schema(self) -> Schema:
        """The kind of input that the model takes, with its columns and their categories."""
        return self.pipeline.schema_

    @property
    def columns(self) -> list[str] | None:
        """The columns that a table must have, or None for a model of arrays or images."""
        return self.schema.names or None

    @property
    def calibrator(self) -> ConformalCalibrator:
        """The pipeline's calibrator, with the false-alarm rate and the calibration scores."""
        return self.pipeline.fitted_calibrator()

    def __repr__(self) -> str:
        """Show the method, the false-alarm rate and the classes."""
        rate = self.calibrator.false_alarm_rate
        classes = format_names(self.classes)
        return f"Model({self.method}; false-alarm rate {rate:g}; classes: {classes})"

    def _contents(self) -> ModelContents:
        return ModelContents(
            classes=self.classes,
            pipeline=self.pipeline,
            embedder=self.embedder,
            profile=self.profile,
            metadata=self.metadata,
            reference=self.reference,
        )
