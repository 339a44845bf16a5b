"""The fast paths, by name."""

from nusa_experiments.fast.autoencoders import Autoencoders
from nusa_experiments.fast.hbos import Histograms
from nusa_experiments.fast.iforest import IsolationForest
from nusa_experiments.fast.mcd import ConcentrationSteps
from nusa_experiments.fast.neighbours import Neighbours
from nusa_experiments.fast.networks import Networks
from nusa_experiments.fast.ocsvm import NystromSVM
from nusa_experiments.fast.path import FastPath
from nusa_experiments.fast.pca import PrincipalComponents

PATHS: dict[str, FastPath] = {
    "networks": Networks(),
    "neighbours": Neighbours(),
    "ocsvm": NystromSVM(),
    "mcd": ConcentrationSteps(),
    "autoencoders": Autoencoders(),
    "pca": PrincipalComponents(),
    "iforest": IsolationForest(shifted=False),
    "shifted iforest": IsolationForest(shifted=True),
    "hbos": Histograms(),
}
