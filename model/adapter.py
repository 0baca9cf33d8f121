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


def load_tensors(kind: Format, content: bytes, origin: Path) -> tuple[Json, Tensors]:
    try:
        tensors = safetensors.numpy.load(content)
    except SafetensorError:
        raise UserError(f"{origin} is damaged or is not a {kind.name} file. Copy it again.") from None
    # The library reads metadata only from files. It is in the JSON that follows an 8-byte length.
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__", {})
    return kind.loads(metadata.get("prvr", ""), origin), tensors


@dataclass(frozen=True)
class Adapter:
    """Plain CLIP is the adapter without tensors."""

    spec: ModelSpec
    tensors: Tensors = field(default_factory=dict)
    weights: str | None = None  # the fingerprint of the backbone that it was trained on
    epoch: int | None = None
    epochs: int | None = None

    @staticmethod
    def of(model: "VideoCLIP") -> "Adapter":
        return Adapter(model.spec, snapshot(model.trained()), model.weights)

    @staticmethod
    def loads(content: bytes, origin: Path) -> "Adapter":
        header, tensors = load_tensors(FORMAT, content, origin)
        spec = checked(ModelSpec, header["spec"])
        return Adapter(spec, tensors, header["weights"], header["epoch"], header["epochs"])

    def dumps(self) -> bytes:
        header = {
            "spec": asdict(self.spec),
            "weights": self.weights,
            "epoch": self.epoch,
            "epochs": self.epochs,
        }
        return dump_tensors(FORMAT, header, self.tensors)

    def fingerprint(self) -> str:
        return digest(*(part for name, x in sorted(self.tensors.items()) for part in (name, x.tobytes())))

    def build(self) -> "VideoCLIP":
        from .clip import VideoCLIP

        model = VideoCLIP(self.spec)
        self.load_into(model)
        return model

    def load_into(self, model: "VideoCLIP") -> None:
        import torch

        if self.weights not in (None, model.weights):
            raise UserError(
                f"The weights of {model.spec.backbone} are not those that this adapter or cache was made with. "
                "Restore them, or make it again."
            )
        trained = model.trained()
        shapes = [{name: tuple(x.shape) for name, x in each.items()} for each in (trained, self.tensors)]
        if misfits := shapes[0].items() ^ shapes[1].items():
            raise UserError(f"This adapter does not fit {model.spec.backbone}, at {min(misfits)[0]}. Check --backbone.")
        with torch.no_grad():
            for name, parameter in trained.items():
                parameter.copy_(torch.tensor(self.tensors[name]))
