"""A frozen network that turns images into features, with its preprocessing."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nusa.io.bit_depth import depth_of_brightest_pixel
from nusa.io.images import ImageSource, OpenedImage, blank_or_noise, check_image, read_image
from nusa.preprocessing.architectures import (
    Architecture,
    CroppingArchitecture,
    GraphArchitecture,
    ImageTransform,
    LinearLayer,
    UserArchitecture,
    WideResNetArchitecture,
    architecture_for,
)
from nusa.preprocessing.decoding import decode_all
from nusa.preprocessing.embedder import FIT_AGAIN, Embedded
from nusa.preprocessing.network_batches import (
    Batches,
    PreparedImage,
    move_network,
    run_graph,
    run_network,
    stack_pixels,
)
from nusa.preprocessing.network_graph import export_graph, torch_weights, trial_images
from nusa.preprocessing.onnx_graph import GRAPH, StoredGraph
from nusa.preprocessing.timm_models import TIMM_PREFIX, download_for_patches, download_pretrained
from nusa.support.arrays import Array, State
from nusa.support.devices import NETWORK_LOCK, choose_device, has_cuda
from nusa.support.disclosure import Disclosure
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressCallback
from nusa.support.optional import explain_missing_libraries, is_installed

if TYPE_CHECKING:
    from torch import Tensor, nn

DEFAULT_BACKBONE = "timm:vit_small_patch14_dinov2.lvd142m"
DEFAULT_BACKBONE_IMAGE_SIZE = 154
N_PROBE_IMAGES = 3
MAX_TRACED_BYTES = 500_000_000  # tracing takes several times a network's memory

# Returns an empty matrix, given the name of a layer ("" for the features), its shape and its type.
Allocate = Callable[[str, tuple[int, int], np.dtype[Any]], Array]


class Backbone:
    """An `Embedder` of images. The network is built on first use, without a download.

    Parameters
    ----------
    header : dict
        Describes the network and its preprocessing. It is stored in files and hashed by
        `identity`, so its keys cannot be renamed. All but "backbone" are optional.

        - "backbone": the name, as `--backbone` takes it. A path in it is never imported.
        - "classes": the class name for each logit, if the network has its last layer.
        - "input", "options": the data config and model options of a pretrained timm network.
        - "own": marks a user's network, and holds its "side", "mean", "std" and "interpolation",
          and any "resize": the length of the shorter side, before a central crop.
        - "last_layer": the name of the module that gives its logits, which every batch verifies.
        - "channels_last": false if it does not run in that memory format.
        - "graph": it is stored only as an ONNX graph.
        - "layers": the width of each module whose pooled output is read, by its name.
        - "patch_blocks": the blocks of a transformer whose patch tokens are read, for defects.
        - "mirror": average the features of each image and its mirror image.
        - "crop": the network sees a central crop and not the whole image.
        - "depth": the bit depth of all 16-bit images; None if there were none in training, so
          that each has its own. With this key, an image that cannot be read whole has a problem.
          Without it, that is a caveat, colour has 16 bits, and grey those of its brightest pixel.
        - "bits": without "depth", the bit depth of all 16-bit images.
    weights : dict of arrays
        The network's `state_dict`, its ONNX graph, or both.
    device : str
        The torch device, or "auto". On the CPU a graph runs in place of torch. With a graph, the
        only GPU that "auto" takes is an NVIDIA one.

    Attributes
    ----------
    architecture : Architecture
        How this kind of network is built, fed and run.
    graph : StoredGraph or None
        From uint8 pixels to the features and the layers.
    tf32 : bool
        Whether a GPU may use TF32 and non-deterministic kernels, which change the features.
    """

    disclosure = Disclosure(
        "summaries",
        "The weights of the image network. One that was trained on your images can memorise them, "
        "and may list a hash of each validation image.",
    )

    def __init__(self, header: dict[str, Any], weights: State, device: str = "auto") -> None:
        self.header = header
        self.device = device
        self.graph = StoredGraph(weights, extra="serve") if GRAPH in weights else None
        self.tf32 = False
        self.architecture = architecture_for(header)
        self._weights = weights
        self._net: nn.Module | None = None

    @classmethod
    def from_network(cls, net: "nn.Module", header: dict[str, Any], device: str = "auto") -> Self:
        """Return the backbone for a network that is already built."""
        weights = {key: value.cpu().numpy() for key, value in net.state_dict().items()}
        backbone = cls(header, weights, device)
        backbone._net = net
        return backbone

    @classmethod
    def pretrained(cls, name: str, image_size: int | None = None, device: str = "auto") -> Self:
        """Return the pretrained network `timm:NAME`, from the Hugging Face hub or its cache."""
        net, header = download_pretrained(name, image_size)
        return cls.from_network(net, header, device)

    @property
    def name(self) -> str:
        """The name that `--backbone` takes."""
        return self.header["backbone"]

    @property
    def is_wideresnet(self) -> bool:
        """Whether this is a WideResNet that `extract-features` trained."""
        return isinstance(self.architecture, WideResNetArchitecture)

    @property
    def is_user_classifier(self) -> bool:
        """Whether this is a user's network, with the layer that gives its logits."""
        return isinstance(self.architecture, UserArchitecture) and "classes" in self.header

    @property
    def net(self) -> "nn.Module":
        """The torch module, with the weights loaded."""
        if self._net is None:
            self._net = self.architecture.load(torch_weights(self._weights))
        return self._net

    def weights(self) -> State:
        """Return the network's weights."""
        return self._weights

    def identity(self) -> str:
        """Return a hash of the weights and the header."""
        header = dict(self.header)
        if header.get("depth") is None:  # the fingerprint of 8-bit images does not depend on it
            header.pop("depth", None)
        return hash_arrays(
            torch_weights(self._weights) if "input" in header else self._weights,
            json.dumps(header, sort_keys=True),
        )

    def content(self, item: ImageSource) -> bytes:
        """Return the bytes of an image file, or the size and pixels of an image in memory."""
        if isinstance(item, Path):
            check_image(item)  # so that a bad file is reported before the embedding starts
            return item.read_bytes()
        image, problem = self._read(item, side=None)
        return repr(image.size).encode() + image.tobytes() + problem.encode()

    def last_layer(self) -> LinearLayer | None:
        """Return the layer whose outputs are `header["classes"]`, if the network has one."""
        net = None if self.header.get("graph") else self.net
        return self.architecture.last_layer(net, self._weights)

    def choose_layers(self, names: Sequence[str] | None) -> None:
        """Also read these modules' pooled outputs, or with None those of the early layers."""
        from nusa.preprocessing.layers import early_layers, named_layers

        architecture = self.architecture
        if isinstance(architecture, GraphArchitecture):
            if names is not None and set(names) != set(self.header.get("layers", ())):
                raise InputError(
                    f"{spell_option('layers')} cannot change the layers of an ONNX graph. Give the "
                    "network's own code and checkpoint."
                )
            return
        net = move_network(self.net, self.architecture, "cpu")
        images = np.zeros((N_PROBE_IMAGES, architecture.side, architecture.side, 3), np.uint8)
        batch = self._as_batch(list(images))

        def run() -> "Tensor":
            return architecture.run(net, batch).matrices[0]

        root = architecture.layer_root(net)
        widths = early_layers(root, run) if names is None else named_layers(root, names, run)
        self.header["layers"] = widths

    def as_graph(self, examples: Sequence[ImageSource]) -> "Backbone":
        """Return this backbone as an ONNX graph, which needs no code, checked on some images."""
        header = self.header | {"graph": True}
        unchecked = {key: header[key] for key in header.keys() - {"last_layer"}}
        traced = UserArchitecture(unchecked | {"channels_last": False})
        graph = self._trace(traced, examples, keep_weights=False)
        layer = self.last_layer()
        return Backbone(header, graph | (layer._asdict() if layer else {}), self.device)

    def with_graph(self) -> "Backbone":
        """Return this backbone with a checked ONNX graph, or raise `InputError` with the reason."""
        if self.graph is not None:
            return self
        examples = trial_images(N_PROBE_IMAGES, self.architecture.side)
        if isinstance(self.architecture, UserArchitecture):
            return self.as_graph(examples)
        if isinstance(self.architecture, CroppingArchitecture):
            raise InputError("Its preprocessing crops each image. Fit the model again.")
        if sum(array.nbytes for array in self._weights.values()) > MAX_TRACED_BYTES:
            raise InputError(f"It takes more than {MAX_TRACED_BYTES / 1e6:g} MB.")
        traced = architecture_for(self.header | {"channels_last": False})
        weights = self._trace(traced, examples, keep_weights=True)
        return Backbone(self.header, weights, self.device)

    def embed(self, items: Sequence[ImageSource], progress: ProgressCallback) -> Embedded:
        """Return the features of each image. Only a few batches of images are in memory at once."""
        return self.embed_into(lambda _, shape, dtype: np.empty(shape, dtype), items, progress)

    @explain_missing_libraries()
    def embed_into(
        self, allocate: Allocate, items: Sequence[ImageSource], progress: ProgressCallback
    ) -> Embedded:
        """Return what `embed` does, in the matrices of `allocate`, which may be memory-mapped."""
        names = ["", *self.header.get("layers", ())]
        matrices: dict[str, Array] = {}
        flags: list[int] = []
        problems: dict[int, str] = {}
        with NETWORK_LOCK, closing(self._run(items)) as batches:
            for images, outputs in batches:
                if not all(np.isfinite(matrix).all() for matrix in outputs):
                    raise InputError(f"{self.name} gave features that are not finite.")
                rows = slice(len(flags), len(flags) + len(images))
                for name, values in zip(names, outputs, strict=True):
                    if name not in matrices:
                        matrices[name] = allocate(name, (len(items), values.shape[1]), values.dtype)
                    matrices[name][rows] = values
                numbered = enumerate(images, rows.start)
                problems |= {row: image.problem for row, image in numbered if image.problem}
                flags += [image.blank_or_noise for image in images]
                progress(len(flags), len(items))
        x = matrices.pop("")
        embedded = Embedded(x=x, blank_or_noise=np.array(flags, np.uint8), layers=matrices)
        if "depth" in self.header:
            return embedded._replace(problems=problems)
        caveats = {row: f"{problem}. {FIT_AGAIN}" for row, problem in problems.items()}
        return embedded._replace(caveats=caveats)

    def prepare_images(
        self, items: Sequence[ImageSource], on_cpu: bool = True
    ) -> Iterator[PreparedImage]:
        """Yield each image decoded and transformed. `on_cpu` says where the network runs."""
        transform = self._preprocessing()
        # Backbones that crop were fitted on JPEGs decoded at full size, and must keep their scores.
        decode_size = None if self.header.get("crop") else self.architecture.decode_size()

        def prepare(item: ImageSource) -> PreparedImage:
            image, problem = self._read(item, side=decode_size)
            return PreparedImage(
                pixels=transform(image), blank_or_noise=blank_or_noise(image), problem=problem
            )

        return decode_all(prepare, items, on_cpu)

    def _read(self, item: ImageSource, side: int | None) -> OpenedImage:
        if "depth" in self.header:
            return read_image(item, self.header["depth"], side)
        return read_image(item, self.header.get("bits"), side, guess_bits=depth_of_brightest_pixel)

    def _preprocessing(self) -> ImageTransform:
        return self.architecture.transform()

    def _as_batch(self, items: Sequence[ImageSource]) -> "Tensor":
        return stack_pixels(list(self.prepare_images(items)))

    def _trace(
        self, traced: Architecture, examples: Sequence[ImageSource], keep_weights: bool
    ) -> State:
        """Return `export_graph` of the network, run as `traced` runs it."""
        net = move_network(self.net, self.architecture, "cpu")
        return export_graph(
            net,
            lambda batch: traced.run_with_layers(net, batch).matrices,
            self._as_batch(examples).numpy(),
            keep_weights=keep_weights,
        )

    @cached_property
    def _runs_graph(self) -> bool:
        """Whether onnxruntime computes the features of a backbone with a graph, and not torch."""
        if self.header.get("graph"):
            return True
        if self.device not in ("auto", "cpu"):
            return False
        if not (is_installed("timm") and is_installed("torch")):
            return True
        return is_installed("onnxruntime") and not (self.device == "auto" and has_cuda())

    def _run(self, items: Sequence[ImageSource]) -> Batches:
        if self.graph is not None and self._runs_graph:
            return run_graph(self.graph, self.architecture, self.prepare_images(items))
        device = choose_device(self.device)
        images = self.prepare_images(items, on_cpu=device.type == "cpu")
        return run_network(self.net, self.architecture, images, device, self.tf32)


def pretrained_backbone(name: str | None, device: str, defects: bool = False) -> Backbone:
    """Return the pretrained backbone of this name, or the default one, to embed images with."""
    name = name or DEFAULT_BACKBONE
    if not name.startswith(TIMM_PREFIX):
        raise InputError(
            f"{spell_option('backbone', name)}: images are embedded by a pretrained network, "
            "given as timm:NAME. For any other network, use `nusa extract-features`."
        )
    if defects:
        return Backbone.from_network(*download_for_patches(name), device)
    image_size = DEFAULT_BACKBONE_IMAGE_SIZE if name == DEFAULT_BACKBONE else None
    return Backbone.pretrained(name, image_size, device)
