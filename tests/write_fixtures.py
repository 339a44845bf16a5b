"""Write a small file of each kind that the current format can hold, with its outputs.

Run it once, for the release that introduces a format, and commit the folder:

    python tests/write_fixtures.py tests/fixtures/v3

Never write a released format's folder again: later releases are tested against those files.
The networks are tiny and mostly random, so the outputs are repeatable but mean little.
"""

import os
import runpy
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image

from nusa import Model
from nusa_cli.main import app
from support import ROOT, SAVABLE, mixed_trees, paint_scenes
from tiny_text import save_encoder, texts_and_labels

OWN_CODE = """
from sklearn.linear_model import LogisticRegression
from torch import nn

def estimator():
    return LogisticRegression(max_iter=1000)

def network():
    blocks = [nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 4, 3), nn.Tanh(), nn.Conv2d(4, 6, 3)]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3))
"""
NOISE_COLUMNS = ["u", "v", "w", "x"]
# The other methods read few columns, so that their files are small.
NARROW = f"--features table.csv --drop d,total,price,plot,site,bark,tall,{','.join(NOISE_COLUMNS)}"
TABLE_MODELS = {
    "nusa-auto": "--features table.csv --per-class",
    "one-class": f"{NARROW} --known oak",
    "confirmed-outliers": f"{NARROW} --known oak,elm --outliers outliers.csv",
    "estimator": f"{NARROW} --method mahalanobis --estimator own.py:estimator",
    **{method: f"{NARROW} --method {method}" for method in SAVABLE if method != "nusa-auto"},
    "hotelling": f"{NARROW} --method hotelling --threshold classical",
    "knn-ratio": f"{NARROW} --method knn-ratio --outliers outliers.csv --false-alarm 0.1",
}
KEPT = ["table.csv", "new.csv", "shifted.csv", "review.json", "models", "run", "text", "photos"]


def nusa(command):
    """Run a command in this process."""
    with patch.object(sys, "argv", ["nusa", *shlex.split(command)]):  # a run records its command
        assert not app(standalone_mode=False), command


def record(model, samples, options=""):
    """Write a model's predictions beside it."""
    nusa(f"predict {model}.safetensors {samples} {options} --device cpu --out {model}.csv")


def wide_trees(n_rows, seed):
    """Return `mixed_trees` with a total, prices with a unit, many categories and noise."""
    frame = mixed_trees(n_rows, seed)
    rng = np.random.default_rng([seed, 2])
    return frame.assign(
        total=(frame.a + frame.c).round(2),
        price=[f"${price:.2f}" for price in rng.lognormal(3, 1, n_rows)],
        plot=[f"plot {3 * (row % 3) + rng.integers(4)}" for row in range(n_rows)],
        **{name: rng.normal(size=n_rows).round(2) for name in NOISE_COLUMNS},
    )


def write_tables():
    table = wide_trees(90, seed=0)
    table.loc[::9, "c"] = -9999  # a code for a missing value
    table.to_csv("table.csv", index=False)
    wide_trees(12, seed=1).assign(a=16, c=16).drop(columns="label").to_csv(
        "outliers.csv", index=False
    )
    recent = wide_trees(60, seed=2)
    recent.assign(b=recent.b + 3).round(2).to_csv("shifted.csv", index=False)
    new = wide_trees(9, seed=3).drop(columns="label")
    new.loc[3, "c"] = -9999
    new.loc[4, "site"] = "east"
    new.loc[5, "total"] += 3
    new.loc[6, "d"] = 16
    new.loc[7, ["a", "c"]] = 15.5
    new.loc[8, "a"] = 99
    new.to_csv("new.csv", index=False)

    Path("models").mkdir()
    for name, options in TABLE_MODELS.items():
        with patch("nusa.classifiers.table.training.N_TREES", 6):  # for smaller files
            nusa(f"fit {options} --out models/{name}.safetensors")
        record(f"models/{name}", "new.csv", "--why")
    renew = "calibrate models/cosine-mean.safetensors shifted.csv --false-alarm 0.1"
    nusa(f"{renew} --out models/recalibrated.safetensors")
    record("models/recalibrated", "new.csv", "--why")
    nusa("review models/nusa-auto.safetensors shifted.csv --out review")
    Path("review/review.json").rename("review.json")


def write_run():
    data = "--features table.csv --outside odd=new.csv --unknown ash"
    nusa(f"run {data} --methods nusa-auto,nusa,knn --workers 1 --out run")


def write_texts():
    """Write a model of short texts beside a number, and one of long texts."""
    Path("text").mkdir()
    Path("encoder").mkdir()
    save_encoder(Path("encoder"))
    for name, n_words in {"short": 5, "long": 40}.items():
        texts, labels = texts_and_labels(66, n_words, seed=0)
        frame = pd.DataFrame({"text": texts, "label": labels})
        if name == "short":
            frame["size"] = np.random.default_rng(0).normal(size=len(frame)).round(2)
        frame[:60].to_csv("texts.csv", index=False)
        frame[60:].to_csv(f"text/{name}-new.csv", index=False)
        options = "--features texts.csv --text text --known apple,brick --backbone encoder"
        nusa(f"fit {options} --out text/{name}.safetensors")
        record(f"text/{name}", f"text/{name}-new.csv")


def tiny_transformer(name, create_model=timm.create_model, **options):
    """Stand in for `timm.create_model`, with a much smaller network and no download."""
    torch.manual_seed(0)
    tiny = {"depth": 2, "embed_dim": 8, "patch_size": 8, "mlp_ratio": 1}
    return create_model(name, **tiny | options | {"pretrained": False})


def write_photos():
    """Write a model of photos, and one of defects."""
    paint_scenes("scenes", count=8, size=(12, 9))
    paint_scenes("photos/new", classes=4, count=1, size=(12, 9), seed=1)
    write_parts = runpy.run_path(ROOT / "docs/examples/made_up_parts.py")["write_parts"]
    write_parts(Path("parts"), n_train=20, n_test=1)
    for path in Path("parts").rglob("*.png"):
        Image.open(path).resize((32, 32)).save(path)
    shutil.copytree("parts/test", "photos/parts")
    fit = "fit --backbone timm:test_vit --divide random --device cpu --features"
    with patch.object(timm, "create_model", tiny_transformer):
        nusa(f"{fit} scenes --out photos/timm-model.safetensors")
        nusa(f"{fit} parts/train/good --defects --out photos/defects.safetensors")
    record("photos/timm-model", "photos/new")
    record("photos/defects", "photos/parts")


def write_networks():
    """Write a user's network as weights, as a feature folder with layers, and as a model."""
    for seed, split in enumerate(["train", "val", "test"]):
        paint_scenes(f"split/{split}", count=10, size=(12, 9), seed=seed)
    torch.manual_seed(0)
    network = runpy.run_path("own.py")["network"]()
    fit_to_colours(network)
    torch.save(network.state_dict(), "own.pt")
    source = "--backbone own.py:network --weights own.pt --image-size 8 --resize 9"
    data = "--data split --outside new=photos/new --mean 0,0,0 --std 1,1,1"
    nusa(f"extract-features {data} {source} --out photos/features")
    nusa("fit --features photos/features --out photos/network-model.safetensors")
    record("photos/network-model", "photos/new")
    model = Model.load("photos/network-model.safetensors")
    prediction = model.predict(np.load("photos/features/outside_new_x.npy"))
    prediction.to_frame().to_csv("photos/without-layers.csv", index=False)


def fit_to_colours(network):
    """Teach a network that red, green and blue images are the classes 0, 1 and 2."""
    labels = torch.arange(60) % 3
    colours = 0.15 + 0.65 * torch.eye(3)[labels]
    images = colours[:, :, None, None] + 0.1 * torch.randn(60, 3, 8, 8)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()


def main(folder):
    """Write everything in a scratch folder, and copy what the tests read to the new `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NUSA_CACHE"] = f"{scratch}/cache"
        with chdir(scratch):
            Path("own.py").write_text(OWN_CODE, encoding="utf-8")
            write_tables()
            write_run()
            write_texts()
            write_photos()
            write_networks()
            Path("kept").mkdir()
            for name in KEPT:
                Path(name).rename(Path("kept", name))
        ignore = shutil.ignore_patterns("*.nusa-hash", "*.lock")
        shutil.copytree(f"{scratch}/kept", folder, ignore=ignore)


if __name__ == "__main__":
    main(sys.argv[1])
