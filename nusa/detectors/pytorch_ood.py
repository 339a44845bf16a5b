"""Post-hoc OOD detectors that pytorch-ood computes from a classifier's last layer.

In the formulas, h is the input of the last layer, l = W h + b are the logits, p = softmax(l), c is
the predicted class, and energy(l) = −log Σₖ exp(lₖ).

The last layer is the backbone's if that has just the known classes. Otherwise a small network is
trained on the features, which departs from every source. So each detector also takes that
network's parameters, those of `NetworkHyperparameters`.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nusa.classifiers.base import LayeredOutput
from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.base import Size
from nusa.detectors.classifier_based import LastLayerDetector
from nusa.support.arrays import Array, apply_in_batches
from nusa.support.errors import UnsuitableError
from nusa.support.optional import missing_extra

MIN_VALUES_PER_SAMPLE = 2048  # limits the batch size where the last layer is small


class _PytorchOODDetector(LastLayerDetector):
    """Hands pytorch-ood the last layer and its input, in float32 as the library expects.

    Attributes
    ----------
    library_class : str
        The name of the class in `pytorch_ood.detector`.
    layer_ : torch.nn.Linear
        A frozen copy of the last layer.
    detector_ : pytorch_ood.api.Detector
        The fitted detector.
    """

    library_class: ClassVar[str]

    def __init__(self, *, seed: int = 0, **parameters: Any) -> None:
        super().__init__(seed=seed, **parameters)
        # The import takes seconds, which should not count as the time of the first fit.
        if find_spec("pytorch_ood"):
            import_module("pytorch_ood.detector")

    def check_size(self, size: Size) -> None:
        """Also require that pytorch-ood is installed, so that a comparison skips the method."""
        super().check_size(size)
        if find_spec("pytorch_ood") is None:
            raise UnsuitableError(missing_extra("ood", "It"))

    def _layer_arguments(self) -> tuple[Any, ...]:
        """Return the last layer in the form that the library's constructor takes it."""
        return (self.layer_,)

    def _fit(self, x: Array, y: Array) -> None:
        import torch

        self.layer_ = _frozen_linear(*self.classifier_.last_layer())
        detector_class = getattr(import_module("pytorch_ood.detector"), self.library_class)
        options = self.parameters.model_dump(exclude=set(NetworkHyperparameters.model_fields))
        encoder = None  # the library is given features, never images
        self.detector_ = detector_class(encoder, *self._layer_arguments(), **options)
        if self.detector_.requires_fit:
            fit = getattr(self.detector_, f"fit_{self._input_kind()}")
            fit(self._input(self.classifier_.hidden(x)), torch.tensor(y))

    def _score_output(self, x: Array, output: LayeredOutput) -> Array:
        predict = getattr(self.detector_, f"predict_{self._input_kind()}")

        def score_batch(batch: Array) -> Array:
            return predict(self._input(batch)).double().numpy()

        # DICE multiplies each sample by the whole weight matrix, element by element.
        values_per_sample = max(self.layer_.weight.numel(), MIN_VALUES_PER_SAMPLE)
        return apply_in_batches(score_batch, output.hidden, values_per_sample)

    def _input_kind(self) -> str:
        """Return what the detector reads, as the library's method names spell it."""
        if hasattr(self.detector_, "predict_logits"):
            return "logits"
        if hasattr(self.detector_, "predict_features"):
            return "features"
        return "feature_maps"

    def _input(self, hidden: Array) -> Any:
        """Return the tensor that the detector reads, given the last layer's input."""
        import torch

        features = torch.tensor(hidden).float()
        kind = self._input_kind()
        if kind == "logits":
            return self.layer_(features)
        if kind == "features":
            return features
        return features[:, :, None, None]


def _frozen_linear(weight: Array, bias: Array) -> Any:
    """Return a float32 `torch.nn.Linear` with these values, without drawing random numbers."""
    import torch

    n_classes, n_features = weight.shape
    layer = torch.nn.utils.skip_init(torch.nn.Linear, n_features, n_classes)
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return layer.requires_grad_(False)


class _LogitsOnlyDetector(_PytorchOODDetector):
    """A detector that reads logits, and so needs no layer."""

    def _layer_arguments(self) -> tuple[Any, ...]:
        return ()


class _FeatureMapDetector(_PytorchOODDetector):
    """A detector that reads feature maps. As in OpenOOD, h is passed as a map of one pixel."""

    def _layer_arguments(self) -> tuple[Any, ...]:
        layer = self.layer_
        return (lambda feature_maps: layer(feature_maps.flatten(1)),)


class GEN(_LogitsOnlyDetector):
    """Generalised entropy of the class probabilities.

    Source: Liu, Lochman and Zach (2023). Here all classes count, not just the likeliest::

        score(x) = meanₖ[pₖ^γ (1 − pₖ)^γ]

    Parameters
    ----------
    gamma : float, default=0.1
        γ. The smaller it is, the more the small probabilities count.
    """

    source = "Liu, Lochman and Zach, 2023 (pytorch-ood)"
    library_class = "GEN"

    class Parameters(NetworkHyperparameters):
        """The parameters of `GEN`."""

        gamma: PositiveFloat = 0.1


class KLMatching(_LogitsOnlyDetector):
    """The KL divergence from the class probabilities to the nearest class's typical ones.

    Source: Hendrycks et al. (2022). With dₖ the mean of p over the samples predicted as class k::

        score(x) = minₖ KL(p ‖ dₖ)

    Departure: dₖ comes from the training samples, not from a validation set.
    """

    source = "Hendrycks et al., 2022 (pytorch-ood)"
    library_class = "KLMatching"


class OpenMax(_LogitsOnlyDetector):
    """The probability of an added unknown class.

    Source: Bendale and Boult (2016). For each class, a Weibull distribution is fitted to the
    largest distances from its training logits to their mean. The further l is from a class's mean,
    the more of that class's logit moves to the unknown class, and a softmax gives the score.

    Departure: the distance is Euclidean, without the paper's cosine term.

    Parameters
    ----------
    tailsize : int, default=25
        The number of distances that each Weibull distribution is fitted to.
    alpha : int, default=10
        The number of largest logits that are revised.
    """

    source = "Bendale and Boult, 2016 (pytorch-ood)"
    library_class = "OpenMax"

    class Parameters(NetworkHyperparameters):
        """The parameters of `OpenMax`."""

        tailsize: PositiveInt = 25
        alpha: PositiveInt = 10


class FDBD(_PytorchOODDetector):
    """fDBD: how near a sample is to the decision boundaries.

    Source: Liu and Qin (2024). With μ the mean of h in training, and a mean over the classes k
    other than c::

        score(x) = −meanₖ[|l[c] − l[k]| / ‖W[c] − W[k]‖] / ‖h − μ‖
    """

    source = "Liu and Qin, 2024 (pytorch-ood)"
    library_class = "fDBD"


class NCI(_PytorchOODDetector):
    """Neural-collapse-inspired score: how little h points along its class's weight vector.

    Source: Liu and Qin (2025). With μ the mean of h in training::

        score(x) = −⟨h − μ, W[c]⟩ / ‖h − μ‖ − α ‖h‖₁

    Departure: the default leaves out the norm term.

    Parameters
    ----------
    alpha : float, default=0.0
        α, the weight of the norm term.
    """

    source = "Liu and Qin, 2025 (pytorch-ood)"
    library_class = "NCI"

    class Parameters(NetworkHyperparameters):
        """The parameters of `NCI`."""

        alpha: NonNegativeFloat = 0.0


class NNGuide(_PytorchOODDetector):
    """The energy, weighted by the similarity to confidently classified training samples.

    Source: Park, Jung and Teoh (2023). With a mean over the k training samples i that have the
    largest terms::

        score(x) = energy(l) · meanᵢ[−energy(lᵢ) cos(h, hᵢ)]

    Departure: all training samples are searched, not a random subset.

    Parameters
    ----------
    k : int, default=10
        The number of neighbours.
    """

    source = "Park, Jung and Teoh, 2023 (pytorch-ood)"
    library_class = "NNGuide"

    class Parameters(NetworkHyperparameters):
        """The parameters of `NNGuide`."""

        k: PositiveInt = 10


class SHE(_PytorchOODDetector):
    """Simplified Hopfield energy: how little h resembles the pattern of its predicted class.

    Source: Zhang et al. (2023). With m[c] the mean of h over the correctly classified training
    samples of class c::

        score(x) = −⟨h, m[c]⟩
    """

    source = "Zhang et al., 2023 (pytorch-ood)"
    library_class = "SHE"


class DICE(_PytorchOODDetector):
    """The energy of a sparsified last layer.

    Source: Sun and Li (2022). A weight's contribution is its product with the mean of its input in
    training. With M the mask of the weights that contribute most::

        score(x) = energy((M ⊙ W) h + b)

    Parameters
    ----------
    p : float, default=0.9
        The share of the weights that are set to zero.
    """

    source = "Sun and Li, 2022 (pytorch-ood)"
    library_class = "DICE"

    class Parameters(NetworkHyperparameters):
        """The parameters of `DICE`."""

        p: float = Field(default=0.9, gt=0, lt=1)

    def _layer_arguments(self) -> tuple[Any, ...]:
        return (self.layer_.weight, self.layer_.bias)


class ReAct(_FeatureMapDetector):
    """The energy after the largest activations are clipped.

    Source: Sun, Guo and Li (2021). With t a quantile of all values of h in training::

        score(x) = energy(W min(h, t) + b)

    Parameters
    ----------
    percentile : float, default=0.9
        The quantile that gives t, between 0 and 1.
    """

    source = "Sun, Guo and Li, 2021 (pytorch-ood)"
    library_class = "ReAct"

    class Parameters(NetworkHyperparameters):
        """The parameters of `ReAct`."""

        percentile: float = Field(default=0.9, gt=0, lt=1)


class ASH(_FeatureMapDetector):
    """Activation shaping (ASH-S): the energy after h is pruned and rescaled.

    Source: Djurisic et al. (2023). With g equal to h with its smallest values set to zero::

        score(x) = energy(W g exp(Σ h / Σ g) + b)

    Parameters
    ----------
    percentile : float, default=0.65
        The share of each sample's activations that are zero in g.
    """

    source = "Djurisic et al., 2023 (pytorch-ood)"
    library_class = "ASH"

    class Parameters(NetworkHyperparameters):
        """The parameters of `ASH`."""

        percentile: float = Field(default=0.65, gt=0, lt=1)


class Scale(_FeatureMapDetector):
    """SCALE: the energy after h is rescaled as in ASH-S, but not pruned.

    Source: Xu, Chen, Franchi and Yao (2024). With g equal to h with its smallest values set to
    zero::

        score(x) = energy(W h exp(Σ h / Σ g) + b)

    Parameters
    ----------
    percentile : float, default=0.65
        The share of each sample's activations that are zero in g.
    """

    source = "Xu, Chen, Franchi and Yao, 2024 (pytorch-ood)"
    library_class = "SCALE"

    class Parameters(NetworkHyperparameters):
        """The parameters of `Scale`."""

        percentile: float = Field(default=0.65, gt=0, lt=1)
