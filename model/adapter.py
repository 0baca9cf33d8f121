"""An adapter: a model's trained tensors and its spec, in one safetensors file. Reading one needs no torch."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError

from ..common.errors import Damaged, UserError
from ..common.formats import Format, Json, digest
from ..common.settings import checked
from .folders import files_fingerprint
from .spec import ModelSpec

if TYPE_CHECKING:
    from torch import Tensor

    from .clip import VideoCLIP

FORMAT = Format(
    "prvr adapter",
    1,
    keys=("spec", "weights", "origin"),
    remedy="Copy it again, or run its prvr-train command, which restores it from the run's resume file.",
)

Tensors = dict[str, np.ndarray]


def snapshot(tensors: Mapping[str, "Tensor"]) -> Tensors:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def dump_tensors(kind: Format, header: Json, tensors: Tensors) -> bytes:
    return safetensors.numpy.save(tensors, {"prvr": kind.dumps(header | {"checksum": _checksum(header, tensors)})})


def load_tensors(kind: Format, content: bytes, path: Path) -> tuple[Json, Tensors]:
    tensors = read_tensors(content, path, kind.remedy)
    header = kind.loads(own_header(content), path)
    header.pop("checksum", None)
    return header, tensors


def read_tensors(content: bytes, path: Path, remedy: str = "") -> Tensors:
    """Of any kind of ours, checked against its checksum. Files of version 0.1.0 have none."""
    try:
        tensors, header = safetensors.numpy.load(content), json.loads(own_header(content))
        written = {name: value for name, value in header.items() if name not in ("format", "version", "checksum")}
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError):
        raise Damaged(f"{path} is damaged or is not one of prvr's files. {remedy}") from None
    if "checksum" in header and header["checksum"] != _checksum(written, tensors):
        raise Damaged(f"{path} is damaged: it is not as it was written. {remedy}")
    return tensors


def _checksum(header: Json, tensors: Tensors) -> str:
    layout = {name: [str(x.dtype), x.shape, xxhash.xxh3_64_hexdigest(x.tobytes())] for name, x in tensors.items()}
    return digest(json.loads(json.dumps(header)), layout)


def own_header(content: bytes) -> str:
    """What prvr noted in a safetensors file, if anything. The library reads metadata only from files on disk."""
    try:
        return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]["prvr"]
    except (ValueError, KeyError, TypeError):
        return ""


@dataclass(frozen=True)
class Adapter:
    """Plain CLIP is the adapter without tensors."""

    spec: ModelSpec
    tensors: Tensors = field(default_factory=dict)
    weights: str | None = None  # the fingerprint of the backbone that it was trained on
    # How it was trained: recipe, dataset, seed, epoch, epochs, and the "changes" to the default settings.
    origin: Json = field(default_factory=dict)
    files: str | None = None  # the fingerprint of a backbone that lies in a folder
    videos: list[str] | None = None  # the fingerprints of all that it was trained on, where they are known

    @staticmethod
    def loads(content: bytes, path: Path) -> "Adapter":
        header, tensors = load_tensors(FORMAT, content, path)
        spec, origin, videos = checked(ModelSpec, header["spec"], path), header["origin"], header.get("videos")
        if "videos" not in header and origin.get("recipe") == "ita" and origin["epochs"] > 1:  # of version 0.1.0
            origin["picked_on"] = origin["dataset"]
        return Adapter(spec, tensors, header["weights"], origin, header.get("files"), videos and videos.split())

    def dumps(self) -> bytes:
        header = {"spec": asdict(self.spec), "weights": self.weights, "origin": self.origin}
        header |= {"files": self.files, "videos": self.videos and " ".join(self.videos)}
        return dump_tensors(FORMAT, header, self.tensors)

    @property
    def epoch(self) -> int | None:
        return self.origin.get("epoch")

    def fingerprint(self) -> str:
        return digest(*(part for name, x in sorted(self.tensors.items()) for part in (name, x.tobytes())))

    def build(self) -> "VideoCLIP":
        from .backbone import LoadingOnly
        from .clip import VideoCLIP

        with LoadingOnly():
            model = VideoCLIP(self.spec, self.tensors)
        self.load_into(model)
        return model

    def refuse_other_weights(self, weights: str) -> None:
        if self.weights not in (None, weights) or self.files not in (None, files_fingerprint(self.spec.backbone)):
            raise UserError(
                f"The weights of {self.spec.backbone} are not those that this adapter or cache was made with. "
                "Restore them, name their new folder with --backbone, or make it again."
            )

    def load_into(self, model: "VideoCLIP") -> None:
        import torch

        from .merge import BASE

        self.refuse_other_weights(model.weights)
        trained, own = model.trained(), {name: x for name, x in self.tensors.items() if not name.startswith(BASE)}
        shapes = [{name: tuple(x.shape) for name, x in each.items()} for each in (trained, own)]
        if misfits := shapes[0].items() ^ shapes[1].items():
            raise UserError(f"This adapter does not fit {model.spec.backbone}, at {min(misfits)[0]}. Check --backbone.")
        with torch.no_grad():
            for name, parameter in trained.items():
                parameter.copy_(torch.tensor(self.tensors[name]))
