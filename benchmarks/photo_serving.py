"""Compare the default image encoder as an ONNX graph with the original in torch.

For a sample of each folder of photos, it prints how far their features differ, and the CPU time
of one photo. Set OMP_NUM_THREADS=1.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from nusa.io.images import find_images
from nusa.preprocessing.backbone import Backbone, pretrained_backbone
from nusa.support.arrays import Array, normalize_rows
from nusa.support.logger import SILENT

N_PHOTOS = 60


def embed_singly(backbone: Backbone, photos: list[Path]) -> tuple[Array, float]:
    """Return the features of photos that come one at a time, and the median CPU ms of one."""
    rows, seconds = [], []
    for photo in photos:
        start = time.process_time()
        rows.append(backbone.embed([photo], SILENT.progress("")).x[0])
        seconds.append(time.process_time() - start)
    return np.array(rows, np.float64), 1000 * float(np.median(seconds))


def main() -> None:
    """Print a line for each folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    original = pretrained_backbone(None, "cpu")
    graph = original.with_graph()
    for folder in parser.parse_args().folders:
        photos = find_images(folder, SILENT)
        photos = [photos[i] for i in np.linspace(0, len(photos) - 1, N_PHOTOS, dtype=int)]
        expected, torch_ms = embed_singly(original, photos)
        found, graph_ms = embed_singly(graph, photos)
        distances = np.linalg.norm(normalize_rows(found) - normalize_rows(expected), axis=1)
        print(
            f"{folder.name}: {(found == expected).mean():.1%} of the features are equal, and unit "
            f"vectors at most {distances.max():.1e} apart. torch {torch_ms:.0f} ms, "
            f"onnxruntime {graph_ms:.0f} ms"
        )


if __name__ == "__main__":
    main()
