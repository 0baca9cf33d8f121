"""An adapter: a model's trained tensors and its spec, in one safetensors file. Reading one needs no torch."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ..common.errors import UserError
from ..common.formats import Format, Json, digest
from ..common.settings import checked
from .spec import ModelSpec

if TYPE_CHECKING:
    from torch import Tensor

    from .clip import VideoCLIP

FORMAT = Format("prvr adapter", 1)

Tensors = dict[str, np.ndarray]


def snapshot(tensors: Mapping[str, "Tensor"]) -> Tensors:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def dump_tensors(kind: Format, header: Json, tensors: Tensors) -> bytes:
    return safetensors.numpy.save(tensors, {"prvr": kind.dumps(header)})


def load_tensors(kind: Format, content: bytes, path: Path) -> tuple[Json, Tensors]:
    try:
        tensors = safetensors.numpy.load(content)
    except SafetensorError:
        raise UserError(f"{path} is damaged or is not a {kind.name} file. Copy it again.") from None
    return kind.loads(own_header(content), path), tensors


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

    @staticmethod
    def loads(content: bytes, path: Path) -> "Adapter":
        header, tensors = load_tensors(FORMAT, content, path)
        return Adapter(checked(ModelSpec, header["spec"]), tensors, header["weights"], header["origin"])

    def dumps(self) -> bytes:
        header = {"spec": asdict(self.spec), "weights": self.weights, "origin": self.origin}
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
        if self.weights not in (None, weights):
            raise UserError(
                f"The weights of {self.spec.backbone} are not those that this adapter or cache was made with. "
                "Restore them, or make it again."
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
