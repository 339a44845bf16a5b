"""NuSA in a kernel's feature space, where a layer always has a null space."""

from typing import NamedTuple, Self

import numpy as np

from nusa.classifiers.kernel import KernelHead, KernelHyperparameters, KernelOutput
from nusa.classifiers.linear import LinearHead
from nusa.detectors.base import Savable, Size, require_samples
from nusa.detectors.classifier_based import ClassifierDetector, UsesBackboneLayer
from nusa.support.arrays import Array, normalize_rows
from nusa.support.disclosure import Disclosure


class ComponentWeights(NamedTuple):
    """The weight of each score component, in the order of `NuSAKernel`'s list."""

    null_space_share: float = 1.0
    landmark_distance: float = 1.0
    one_hot_distance: float = 1.0
    cosine_distance: float = 0.7
    backbone_logit: float = 8.0


WEIGHTS = np.array(ComponentWeights())

# These keep the logarithms and the square root finite and smooth near zero.
MIN_NULL_SPACE_SHARE = 1e-9
LANDMARK_DISTANCE_OFFSET = 1e-3
ONE_HOT_DISTANCE_OFFSET = 1e-6
COSINE_DISTANCE_OFFSET = 1e-4

# If the training samples hardly differ in a component, it must still not drown out the others.
MIN_COMPONENT_STD = 0.05


def log_null_space_share(null_space_share: Array) -> Array:
    """Return `NuSAKernel`'s score component 1."""
    return np.log(null_space_share.clip(min=MIN_NULL_SPACE_SHARE))


def log_landmark_distance(squared_landmark_distance: Array) -> Array:
    """Return `NuSAKernel`'s score component 2."""
    return np.log(squared_landmark_distance.clip(min=0) + LANDMARK_DISTANCE_OFFSET)


def one_hot_distance(regression: Array) -> Array:
    """Return `NuSAKernel`'s score component 3."""
    # ‖r − e_c‖² = ‖r‖² − 2 r_c + 1, which is least for the class c with the largest output.
    squared = (regression**2).sum(axis=1) - 2 * regression.max(axis=1) + 1
    return np.sqrt(squared.clip(min=0) + ONE_HOT_DISTANCE_OFFSET)


class NuSAKernel(ClassifierDetector[KernelHead], Savable, UsesBackboneLayer):
    """The score is Σ weight · z, over five standardized score components z of the kernel head.

    1. The log share of the sample that lies in the null space. This is NuSA's own score, and also
       the predictive variance of a Gaussian process.
    2. The log squared distance to the nearest landmark. It keeps growing where the share nears 1.
    3. The distance from the regression's output to the nearest one-hot vector.
    4. For embeddings: the log cosine distance to the nearest class's mean direction.
    5. Given the backbone's last layer: minus its largest logit.

    A component that does not apply is constant, and so adds nothing. Each is standardized by the
    mean and standard deviation of its leave-one-out values on the training samples. The weights
    were chosen on validation samples; see docs/results.md.

    The parameters are those of `KernelHyperparameters`.

    Attributes
    ----------
    class_directions_ : ndarray of shape (n_classes, n_features)
        Each class's mean direction, for component 4. Zero where that does not apply.
    backbone_weight_, backbone_bias_ : ndarray
        The backbone's last layer, for component 5. Zero where that does not apply.
    component_mean_, component_std_ : ndarray of shape (5,)
        What the components are standardized by.
    """

    source = "This project, after NuSA"
    Parameters = KernelHyperparameters
    fits_in_batches = True
    stored_attributes = (
        "class_directions_",
        "backbone_weight_",
        "backbone_bias_",
        "component_mean_",
        "component_std_",
    )
    disclosure = Disclosure(
        "summaries",
        "The mean direction of each class, the scale of each score component, and any last layer "
        "of the backbone.",
    )

    def new_classifier(self) -> KernelHead:
        """Return the unfitted kernel head."""
        return KernelHead(self.parameters, self.seed)

    def check_size(self, size: Size) -> None:
        """Refuse a single sample, from which no landmark can be mixed."""
        require_samples(size, more_than=1)

    def fit_with_layer(self, x: Array, y: Array, layer: LinearHead) -> Self:
        """Fit, with the largest logit of the backbone's last layer as component 5."""
        x, y = self._validate_training_data(x, y)
        self.classifier_ = self.new_classifier().fit(x, y)
        self._fit_components(x, y, layer)
        return self

    def _fit(self, x: Array, y: Array) -> None:
        zero_layer = LinearHead(weight=np.zeros((1, x.shape[1])), bias=np.zeros(1))
        self._fit_components(x, y, zero_layer)

    def _fit_components(self, x: Array, y: Array, backbone_layer: LinearHead) -> None:
        self.backbone_weight_, self.backbone_bias_ = backbone_layer.last_layer()
        direction_sums = self.classifier_.direction_sums_
        self.class_directions_ = normalize_rows(direction_sums)

        leave_one_out = self.classifier_.leave_one_out_
        samples = x[leave_one_out.indices]
        labels = y[leave_one_out.indices]
        components = self._components(
            samples,
            null_space_share=leave_one_out.null_space_share,
            squared_landmark_distance=leave_one_out.squared_landmark_distance,
            regression=leave_one_out.regression,
            cosines=self._leave_one_out_cosines(samples, labels, direction_sums),
        )
        self.component_mean_ = components.mean(axis=0)
        self.component_std_ = np.maximum(components.std(axis=0), MIN_COMPONENT_STD)

    def _score_output(self, x: Array, output: KernelOutput) -> Array:
        components = self._components(
            x,
            null_space_share=self.classifier_.nystroem_.null_space_share(output.kernel),
            squared_landmark_distance=output.squared_landmark_distance,
            regression=output.regression,
            cosines=normalize_rows(x) @ self.class_directions_.T,
        )
        return (components - self.component_mean_) / self.component_std_ @ WEIGHTS

    def _components(
        self,
        x: Array,
        *,
        null_space_share: Array,
        squared_landmark_distance: Array,
        regression: Array,
        cosines: Array,
    ) -> Array:
        """Return the five score components of each sample, before they are standardized."""
        backbone_logits = x @ self.backbone_weight_.T + self.backbone_bias_
        return np.column_stack(
            [
                log_null_space_share(null_space_share),
                log_landmark_distance(squared_landmark_distance),
                one_hot_distance(regression),
                np.log(1 - cosines.max(axis=1) + COSINE_DISTANCE_OFFSET),
                -backbone_logits.max(axis=1),
            ]
        )

    def _leave_one_out_cosines(self, x: Array, y: Array, direction_sums: Array) -> Array:
        """Return the cosines to the class directions, each sample left out of its own class's."""
        directions = normalize_rows(x)
        cosines = directions @ self.class_directions_.T
        own_sums = direction_sums[y]
        to_rest_of_class = (directions * normalize_rows(own_sums - directions)).sum(axis=1)
        has_direction = own_sums.any(axis=1)
        cosines[np.arange(len(x)), y] = np.where(has_direction, to_rest_of_class, 0)
        return cosines
