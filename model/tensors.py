"""Named tensors with a header and a checksum, as a safetensors file. This needs no torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError

from ..common.errors import Damaged
from ..common.formats import Format, Json, digest

if TYPE_CHECKING:
    from torch import Tensor

Tensors = dict[str, np.ndarray]


def snapshot(tensors: Mapping[str, Tensor]) -> Tensors:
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
    except SafetensorError, KeyError, ValueError, TypeError, AttributeError:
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
    except ValueError, KeyError, TypeError:
        return ""
