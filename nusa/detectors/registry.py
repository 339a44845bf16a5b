"""The registry: every built-in method, by the name that users give.

To add one:

1. Write a module in this package with a subclass of `Savable`, whose docstring has an example. Set
   `source`, declare any parameters in a nested `Parameters` class, and give the formula in the
   docstring. `make docs` copies those into the manual.
2. Add its line to `METHODS`.
3. Test its score against something independent. tests/test_contracts.py tests the rest.
"""

from importlib import import_module
from typing import Any

from nusa.detectors.base import Detector
from nusa.support.errors import InputError, did_you_mean
from nusa.support.optional import explain_missing_libraries

# Each value is "module.Class" within this package. A module is imported only when its method is
# asked for, since some need torch or PyOD. The paper's twelve methods come first.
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
    "nusa-auto": "nusa_auto.NuSAAuto",
    "gen": "gen.GEN",
    "fdbd": "fdbd.FDBD",
    "nci": "nci.NCI",
    "nnguide": "nnguide.NNGuide",
    "she": "she.SHE",
    "dice": "dice.DICE",
    "react": "react.ReAct",
    "ash": "activation_shaping.ASH",
    "scale": "activation_shaping.Scale",
    "kl-matching": "kl_matching.KLMatching",
    "openmax": "openmax.OpenMax",
    "mds": "mds.MDS",
    "rmds": "mds.RelativeMDS",
    "mahalanobis++": "mds.MahalanobisPlusPlus",
    "neco": "neco.NECO",
    "kernel-pca": "kernel_pca.KernelPCA",
}
PAPER_METHODS = tuple(METHODS)[:12]
DEFAULT_METHOD = "nusa-auto"


@explain_missing_libraries()
def detector_class(name: str) -> type[Detector]:
    """Return the class of the method `name`."""
    if name not in METHODS:
        raise InputError(f"Unknown method '{name}'. {did_you_mean(name, METHODS)}")
    module, class_name = METHODS[name].split(".")
    return getattr(import_module(f"nusa.detectors.{module}"), class_name)


def method_name(detector: Detector) -> str:
    """Return the name of a built-in detector's method, or the class name of any other detector."""
    cls = type(detector)
    entry = f"{cls.__module__.removeprefix('nusa.detectors.')}.{cls.__name__}"
    return next((name for name in METHODS if METHODS[name] == entry), cls.__name__)


def methods_that_are(kind: type) -> list[str]:
    """Return the names of the methods that have a base class or protocol, such as `Savable`."""
    return [name for name in METHODS if issubclass(detector_class(name), kind)]


def resolve_parameters(
    method: str, given: dict[str, Any], n_classes: int, embeddings: bool, where: str
) -> dict[str, Any]:
    """Return all parameters of a method, validated, with each "auto" decided for the data set.

    An error message begins with `where`.
    """
    parameters = detector_class(method).Parameters.checked(given, where)
    return parameters.resolved(n_classes, embeddings).model_dump(mode="json")


def make_detector(name: str, *, seed: int = 0, **parameters: Any) -> Detector:
    """Return an unfitted detector of a built-in method.

    Parameters
    ----------
    name : str
        The method, as `nusa methods` lists it.
    seed : int, default=0
        The source of all of the detector's randomness.
    **parameters
        The method's own parameters, such as `n_neighbors=10` for "knn". They differ by method, and
        docs/detectors.md lists them.

    Returns
    -------
    Detector
        It has `fit(x, y)` and `outlier_score(x)`, and takes the features as they are, unscaled.

    Examples
    --------
    >>> from nusa import make_detector
    >>> detector = make_detector("knn", n_neighbors=1).fit([[0.0], [1.0], [2.0]], ["a", "a", "b"])
    >>> detector.outlier_score([[2.5], [10.0]])
    array([0.5, 8. ])
    """
    return detector_class(name)(seed=seed, **parameters)
