"""A deployable open-set classifier."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from nusa import __version__
from nusa.api.reading import read_dataset
from nusa.calibration.conformal import Calibration
from nusa.data.feature_files import backbone_of
from nusa.data.reader import Batch, Reader
from nusa.decision import Decision, Scorer
from nusa.detectors.registry import DEFAULT_METHOD, method_name
from nusa.fitting import ModelConfig, fit_decision
from nusa.io.options import DataOptions, FileOptions, parse_list
from nusa.persistence.model_file import Contents, as_loaded, read_model, write_model
from nusa.prediction import Prediction
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.schema import Schema
from nusa.scoring import score_block
from nusa.support.errors import InputError, did_you_mean, format_names, spell_option
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger

if TYPE_CHECKING:
    from nusa.monitoring.review import Review

LIBRARIES = ("numpy", "scipy", "scikit-learn", "torch")


@dataclass(frozen=True, repr=False)
class Model:
    """Gives a row one of `classes`, or calls it an outlier at a calibrated false-alarm rate."""

    classes: list[Any]
    schema: Schema
    decision: Decision
    embedder: Embedder | None
    about: dict[str, Any]  # settings, source, versions and the calibration rows' counts

    @classmethod
    def fit(
        cls,
        x: Any,
        y: Any = None,
        calibration_x: Any = None,
        *,
        method: str = DEFAULT_METHOD,
        parameters: Mapping[str, Any] | None = None,
        false_alarm_rate: float = 0.05,
        threshold: Literal["conformal", "classical"] = "conformal",
        per_class: bool = False,
        seed: int = 0,
        known: Sequence[Any] | str = (),
        outliers: Any = None,
        device: str = "auto",
        feedback: ProgressLogger = DEFAULT_LOGGER,
        **options: Any,
    ) -> Self:
        """Fit on known rows, and calibrate on known rows that fitting does not see.

        `x` is a `Dataset`, or anything that `nusa.read` takes with the labels `y` and the
        `options`. Its rows are divided, unless `calibration_x` is given. `known` picks some of its
        classes, and `outliers` are examples for a method that learns from them.
        """
        values = {"method": method, "parameters": dict(parameters or {}), "seed": seed}
        values |= {"false_alarm_rate": false_alarm_rate, "threshold": threshold}
        choice = ModelConfig.checked(values | {"per_class": per_class}, "Model.fit")
        choice.check()
        if unknown := options.keys() - DataOptions.model_fields.keys():
            key, keys = (
                min(unknown),
                [*ModelConfig.model_fields, "known", *DataOptions.model_fields],
            )
            raise InputError(f"Model.fit: unknown key '{key}'. {did_you_mean(key, keys)}")
        data = read_dataset(x, DataOptions.checked(options, "Model.fit"), y, device, feedback)
        inputs = Reader(data.schema, data.embedder, backbone_of(data.meta), logger=feedback)
        held, examples = (
            None if rows is None else replace(inputs, cached=True).read_all(rows).x
            for rows in (calibration_x, outliers)
        )
        names = parse_list(known if isinstance(known, str) else list(known))
        classes, schema, decision, summary = fit_decision(
            data, choice, feedback, names, held, examples
        )
        if "weights" in data.meta and not data.embedder:
            feedback.warning(
                "The backbone is not beside the features, so the model takes no images."
            )
        stage, beside = decision.scorer
        about = {
            "settings": choice.model_dump(mode="json") | {"scale": data.scale},
            "features": data.meta,
            "calibration": summary,
            "environment": {"nusa": __version__, **{name: version(name) for name in LIBRARIES}},
        }
        scorer = Scorer(as_loaded(stage), beside and as_loaded(beside))
        return cls(classes.labels(), schema, decision._replace(scorer=scorer), data.embedder, about)

    @classmethod
    def load(cls, path: str | Path, device: str = "auto", backbone: str | None = None) -> Self:
        """Read a file that `save` wrote. `backbone` names a copy of a text model's encoder."""
        return cls(*read_model(Path(path), device, backbone))

    def save(self, path: str | Path) -> None:
        """Write one safetensors file. Only an earlier model is replaced."""
        contents = Contents(self.classes, self.schema, self.decision, self.embedder, self.about)
        write_model(Path(path), contents)

    def predict(self, x: Any, **options: Any) -> Prediction:
        """Classify a data frame, an array, sentences, photos, or the file or folder at a path.

        Columns are matched by name. The `options` are those of `stream`.
        """
        prediction = Prediction.joined(list(self.stream(x, **options)))
        if problems := [problem for problem in prediction.problem if problem]:
            DEFAULT_LOGGER.warning(
                f"{len(problems):,} row(s) could not be scored. The first: {problems[0]}"
            )
        has_rows = isinstance(x, pd.DataFrame | pd.Series) and len(x) == len(prediction)
        index = x.index if has_rows and len(x) > (x.ndim == 1) else None
        return replace(prediction, index=index)

    def stream(
        self,
        x: Any,
        *,
        false_alarm_rate: float | None = None,
        carry: Sequence[str] | str = (),
        why: bool = False,
        feedback: ProgressLogger = DEFAULT_LOGGER,
        **notation: Any,
    ) -> Iterator[Prediction]:
        """`predict`, a block of rows at a time.

        `carry` names columns to copy, and `why` asks what makes each flagged row an outlier. For a
        table's file, `notation` is any of `no_header`, `encoding` and `decimal`.
        """
        decision, classes = self._at_rate(false_alarm_rate), np.array(self.classes)
        if why and not decision.profile:
            reason = "This model has none" if decision.guard else "Fit this model of format 1 again"
            raise InputError(
                f"{spell_option('why', True)} names columns of numbers or categories. {reason}."
            )
        blocks = self._blocks(x, notation, feedback, parse_list(carry))
        return (score_block(block, decision, self.schema, classes, why)[0] for block in blocks)

    def review(
        self,
        x: Any,
        *,
        false_alarm_rate: float | None = None,
        carry: Sequence[str] | str = (),
        feedback: ProgressLogger = DEFAULT_LOGGER,
        **notation: Any,
    ) -> "Review":
        """Look at a batch as a whole: is something new turning up, and what is it?"""
        from nusa.monitoring.review import review_batch

        decision = self._at_rate(false_alarm_rate)
        blocks = self._blocks(x, notation, feedback, parse_list(carry))
        return review_batch(blocks, decision, self.schema, self.classes)

    def export(
        self,
        path: str | Path,
        *,
        false_alarm_rate: float | None = None,
        feedback: ProgressLogger = DEFAULT_LOGGER,
    ) -> None:
        """Write the whole decision as one ONNX file, once onnxruntime agrees with `predict`."""
        from nusa.export.export import export_model

        export_model(Path(path), self._at_rate(false_alarm_rate), self.schema, self.classes)
        if self.embedder:
            name = self.embedder.header.get("sentences") or self.embedder.header["backbone"]
            feedback.warning(
                f"This is the part after the embedding: its input x is the output of {name}. It "
                "cannot see that a photo is blank or noise, or that a text is empty."
            )

    @property
    def method(self) -> str:
        return method_name(self.decision.scorer.stage.detector)

    @property
    def columns(self) -> list[str] | None:
        """The columns that a table must have, or None for a model of arrays or photos."""
        return self.schema.names or None

    @property
    def calibration(self) -> Calibration:
        return self.decision.rule.calibration

    def summary(self) -> pd.DataFrame:
        """For each class: its calibration rows, the share of them flagged, and the accuracy."""
        if not (counts := self.about.get("calibration")):
            raise InputError("A model of format 1 holds no summary.")
        rows = pd.Series(counts["rows"], pd.Index(self.classes, name="class"))
        frame = pd.DataFrame({"rows": rows, "false_alarms": counts["flagged"] / rows})
        return frame.assign(accuracy=counts["correct"] / rows) if counts["correct"] else frame

    def __repr__(self) -> str:
        rate = self.calibration.false_alarm_rate
        return f"Model({self.method}; false-alarm rate {rate:g}; classes: {format_names(self.classes)})"

    def _at_rate(self, false_alarm_rate: float | None) -> Decision:
        if false_alarm_rate is None:
            return self.decision
        return self.decision._replace(rule=self.decision.rule.at_rate(false_alarm_rate))

    def _blocks(
        self,
        x: Any,
        notation: dict[str, Any],
        feedback: ProgressLogger,
        carry: tuple[str, ...] = (),
    ) -> Iterator[Batch]:
        given, backbone = (
            FileOptions.checked(notation, "Options"),
            backbone_of(self.about.get("features", {})),
        )
        inputs = Reader(
            self.schema, self.embedder, backbone, given, feedback, lenient=True, carry=carry
        )
        return inputs.batches(x)
