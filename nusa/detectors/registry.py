"""The methods by name."""

from importlib import import_module
from typing import Any

from nusa.detectors.base import Detector
from nusa.support.errors import InputError, did_you_mean

# Name: "module.Class" in this package. A module is loaded when its method is asked for.
METHODS = {
    "nusa": "nusa.NuSA",
    "plain": "nusa.Plain",
    "abod": "abod.ABOD",
    "hbos": "hbos.HBOS",
    "iforest": "iforest.IForest",
    "knn": "knn.KNN",
    "lof": "lof.LOF",
    "mcd": "mcd.MCD",
    "ocsvm": "ocsvm.OCSVM",
    "pca": "pca.PCA",
    "autoencoder": "autoencoder.AutoEncoder",
    "vae": "autoencoder.VAE",
    "hotelling": "hotelling.Hotelling",
    "directional": "directional.Directional",
    "knn-ratio": "knn_ratio.KNNRatio",
    "msp": "logits.MSP",
    "max-logit": "logits.MaxLogit",
    "energy": "logits.Energy",
    "vim": "vim.ViM",
    "mahalanobis": "mahalanobis.Mahalanobis",
    "cosine-knn": "cosine_knn.CosineKNN",
    "cosine-mean": "cosine_mean.CosineMean",
    "nusa-plus": "nusa_plus.NuSAPlus",
    "nusa-kernel": "nusa_kernel.NuSAKernel",
    "gen": "pytorch_ood.GEN",
    "fdbd": "pytorch_ood.FDBD",
    "nci": "pytorch_ood.NCI",
    "nnguide": "pytorch_ood.NNGuide",
    "she": "pytorch_ood.SHE",
    "dice": "pytorch_ood.DICE",
    "react": "pytorch_ood.ReAct",
    "ash": "pytorch_ood.ASH",
    "scale": "pytorch_ood.Scale",
    "kl-matching": "pytorch_ood.KLMatching",
    "openmax": "pytorch_ood.OpenMax",
}
PAPER_METHODS = tuple(METHODS)[:12]
DEFAULT_METHOD = "nusa-kernel"


def detector_class(name: str) -> type[Detector]:
    """The class of the method `name`."""
    if name not in METHODS:
        raise InputError(f"Unknown method '{name}'. {did_you_mean(name, METHODS)}")
    module, cls = METHODS[name].split(".")
    return getattr(import_module(f"nusa.detectors.{module}"), cls)


def method_name(detector: Detector) -> str:
    """The name of a built-in detector's method."""
    cls = type(detector)
    place = f"{cls.__module__.rpartition('.')[2]}.{cls.__name__}"
    return next(name for name, listed in METHODS.items() if listed == place)


def methods_that_are(kind: type) -> list[str]:
    """The names of the methods of a type or protocol, such as `Savable`."""
    return [name for name in METHODS if issubclass(detector_class(name), kind)]


def make_detector(name: str, *, seed: int = 0, **parameters: Any) -> Detector:
    """An unfitted detector of the method `name`."""
    return detector_class(name)(seed=seed, **parameters)
