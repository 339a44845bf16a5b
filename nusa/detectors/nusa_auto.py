"""The default method, which has one fixed detector for each kind of input."""

from typing import Any, Self, get_args

import numpy as np

from nusa.classifiers.base import Classifier
from nusa.classifiers.kernel import KernelHyperparameters
from nusa.classifiers.linear import LinearHead
from nusa.detectors.auto.defects import Defects
from nusa.detectors.auto.early_layers import EarlyLayers
from nusa.detectors.auto.embedding import EmbeddingDetector
from nusa.detectors.auto.layer_term import Layers, TermSamples
from nusa.detectors.auto.middle_layer import MiddleLayer
from nusa.detectors.auto.outlier_examples import EMBEDDING_HINGE, TABLE_HINGE, OutlierExamples
from nusa.detectors.auto.table import TableDetector
from nusa.detectors.auto.word_counts import WordCounts
from nusa.detectors.base import Savable, Size, UsesFeatureSchema, require_samples
from nusa.detectors.classifier_based import UsesConfirmedOutliers
from nusa.detectors.encoder_layers import UsesEncoderLayers
from nusa.preprocessing.encoder import OUTPUT, WITH_CODES, FeatureSchema
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array, State
from nusa.support.disclosure import Disclosure, DisclosureLevel
from nusa.support.errors import format_names, spell_option
from nusa.support.logger import ProgressLogger
from nusa.support.optional import explain_missing_libraries


class NuSAAuto(UsesEncoderLayers, Savable, UsesFeatureSchema, UsesConfirmedOutliers):
    """One fixed score for each kind of input. Nothing is searched or tuned.

    - For tables and plain arrays: null-space and nearest-neighbour score components, with the
      classes from a kernel head, a forest and gradient-boosted trees.
    - For embeddings, and for tables with a text column: `nusa-kernel`, with terms for a broad known
      class and for the encoder's earlier layers. docs/embeddings.md has their formulas. Short texts
      add a null space in the encoder's middle layer, and long ones their words: see docs/text.md.

    Confirmed outliers add a term that rises as a sample is more like them than like known ones.
    docs/methods.md has the formulas. The parameters are those of the kernel head.

    Attributes
    ----------
    table_ : TableDetector or None
    embedding_ : EmbeddingDetector or None
        One of the two is fitted.
    outlier_examples_ : OutlierExamples or None
        The term from the confirmed outliers, if there were any.
    """

    source = "This project, after NuSA"
    Parameters = KernelHyperparameters
    fits_in_batches = True
    protects_rare_classes = True  # until a fit chooses the detector for embeddings
    # Each is offered the layers that those before it have left.
    layer_term_parts = (
        ("middle_layer_", MiddleLayer),
        ("word_counts_", WordCounts),
        ("defects_", Defects),
        ("early_layers_", EarlyLayers),
    )
    stored_parts = (
        ("table_", TableDetector),
        ("embedding_", EmbeddingDetector),
        ("outlier_examples_", OutlierExamples),
        *layer_term_parts,
    )

    table_: TableDetector | None = None
    embedding_: EmbeddingDetector | None = None
    outlier_examples_: OutlierExamples | None = None
    _feature_schema: FeatureSchema | None = None

    @property
    def chosen(self) -> TableDetector | EmbeddingDetector:
        """The fitted detector for this kind of input."""
        chosen = self.table_ or self.embedding_
        assert chosen is not None
        return chosen

    @property
    def disclosure(self) -> Disclosure:
        """What the stored state shows of the training data."""
        parts = [self.chosen.disclosure, *(term.disclosure for term in self.layer_terms)]
        if self.outlier_examples_ is not None:
            examples = "Also the confirmed outliers, with every value moved by a random offset."
            parts.append(Disclosure("mixtures", examples))
        level = max((part.level for part in parts), key=get_args(DisclosureLevel).index)
        return Disclosure(level, " ".join(part.text for part in parts))

    @property
    def classifier_(self) -> Any:
        """That detector's classifier."""
        return self.chosen.classifier_

    @classifier_.setter
    def classifier_(self, classifier: Any) -> None:
        self.chosen.classifier_ = classifier

    def use_feature_schema(self, feature_schema: FeatureSchema) -> None:
        """Take the encoder's description of the features, which decides the detector."""
        self._feature_schema = feature_schema
        self.encoder_output = WITH_CODES if self._is_table(feature_schema) else OUTPUT

    @explain_missing_libraries()
    def fit(self, x: Any, y: Any = None, classifier: Any = None) -> Self:
        """Learn from samples of the known classes. It fits its own classifier, and takes none."""
        if classifier is not None:
            raise TypeError(
                "nusa-auto fits its own classifier. Give yours as Model.fit's estimator."
            )
        return self.fit_with_outliers(x, y, outliers=None, layer=None)

    def fit_with_outliers(
        self, x: Any, y: Any, outliers: Array | None, layer: LinearHead | None
    ) -> Self:
        """Fit, with any confirmed outliers, and with the backbone's last layer if there is one."""
        x, y = self._validate_training_data(x, y)
        outliers = x[:0] if outliers is None else outliers
        feature_schema = self._feature_schema or FeatureSchema.of_numbers(
            x.shape[1], is_embedding=layer is not None
        )
        arguments = {"seed": self.seed, **self.parameters.model_dump()}
        for name, _ in self.stored_parts:
            setattr(self, name, None)
        if self._is_table(feature_schema):
            self.table_ = TableDetector(**arguments).fit_columns(x, y, feature_schema, outliers)
        elif layer is None:
            self.embedding_ = EmbeddingDetector(**arguments).fit(x, y)
        else:
            self.embedding_ = EmbeddingDetector(**arguments).fit_with_layer(x, y, layer)
        self.protects_rare_classes = self.table_ is not None
        if len(outliers):
            self._fit_outlier_examples(x, outliers)
        return self

    def fit_layers(
        self, x: Array, y: Array, layers: Layers, kind: str, last_layer: LinearHead | None
    ) -> None:
        """Fit the terms that suit these layers of the samples that `fit` was given."""
        for name, cls in self.layer_term_parts:
            unread = {key: layer for key, layer in layers.items() if key not in self.layer_widths}
            if unread and self.embedding_ is not None:
                samples = TermSamples(
                    x=x,
                    layers=unread,
                    y=y,
                    kind=kind,
                    head=self.embedding_.classifier_,
                    last_layer=last_layer,
                    parameters=self.parameters,
                    seed=self.seed,
                )
                if cls.applies_to(samples):
                    setattr(self, name, cls().fit(samples))

    def log_fit(self, schema: Schema, logger: ProgressLogger) -> None:
        """Name the columns that were found irrelevant, and count the confirmed outliers."""
        irrelevant = self.table_.classifier_.features_.irrelevant_columns_ if self.table_ else ()
        if len(irrelevant):
            names = [schema.columns[i].name if schema.columns else str(i + 1) for i in irrelevant]
            logger.warning(
                f"{len(names):,} columns are related to no class and to no other column, so only "
                f"extreme values in them count: {format_names(names)}. "
                f"{spell_option('method', 'nusa-kernel')} weighs all columns alike."
            )
        if self.outlier_examples_:
            n_examples = len(self.outlier_examples_.points_)
            logger.info(f"nusa-auto has learned from {n_examples:,} confirmed outlier(s).")

    def new_classifier(self) -> Classifier[Any]:
        """Return an unfitted classifier like that of the chosen detector."""
        return self.chosen.new_classifier()

    def check_size(self, size: Size) -> None:
        """Refuse a single sample, from which no landmark can be mixed."""
        require_samples(size, more_than=1)

    def restore(self, state: State) -> None:
        """Take the arrays that `state()` returned, in place of fitting."""
        super().restore(state)
        self.encoder_output = WITH_CODES if self.table_ else OUTPUT
        self.protects_rare_classes = self.table_ is not None

    def _is_table(self, feature_schema: FeatureSchema) -> bool:
        return not feature_schema.is_embedding and self.parameters.unit_length is not True

    def _fit_outlier_examples(self, x: Array, outliers: Array) -> None:
        points = [
            self.chosen.geometry(outliers[rows], self.classifier_.forward(outliers[rows])).points
            for rows in self.classifier_.batches(len(outliers))
        ]
        known = self.chosen.leave_one_out_geometry(x)
        hinge = TABLE_HINGE if self.table_ else EMBEDDING_HINGE
        features_at = self.table_.blended_view_at if self.table_ else np.asarray
        self.outlier_examples_ = OutlierExamples().fit(
            np.concatenate(points), known, features_at, hinge
        )

    def _score_output(self, x: Array, output: Any) -> Array:
        scores = self.chosen._score_output(x, output)
        if self.outlier_examples_ is None:
            return scores
        geometry = self.chosen.geometry(x, output)
        features = output.views.blended if self.table_ else geometry.points
        return scores + self.outlier_examples_.penalty(geometry, features)
