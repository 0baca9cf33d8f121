"""What makes two models the same: their settings, their trained tensors and their backbone's weights."""

from dataclasses import replace
from functools import lru_cache

from pydantic import TypeAdapter

from ..common.backbone_folders import files_fingerprint, folder_of
from ..common.backbones import resolve_backbone
from ..common.errors import UserError
from ..common.formats import digest
from .adapter import Adapter
from .spec import DEFAULT_BACKBONE, ModelSpec, plain_clip


def plain_adapter(backbone: str | None = None) -> Adapter:
    name = resolve_backbone(backbone or DEFAULT_BACKBONE)
    return Adapter(plain_clip(name), files=files_fingerprint(name))


def model_fingerprint(adapter: Adapter) -> str:
    spec = _on_backbone(adapter.spec, adapter.files) if adapter.files else adapter.spec
    # Settings at their defaults are left out, so that adding one does not make every cache stale.
    return digest(TypeAdapter(ModelSpec).dump_python(spec, mode="json", exclude_defaults=True), adapter.fingerprint())


def same_model(stored: Adapter, wanted: Adapter) -> bool:
    if wanted.files and not stored.files and folder_of(stored.spec.backbone):  # as version 0.1.0 stored it
        stored = replace(stored, files=wanted.files) if has_weights_of(wanted.spec.backbone, stored) else stored
    return model_fingerprint(stored) == model_fingerprint(wanted)


def has_weights_of(backbone: str, adapter: Adapter) -> bool:
    """Whether this backbone is the adapter's own. For a folder that is not at hand, the name must do."""
    if not (folder_of(adapter.spec.backbone) and (files := files_fingerprint(backbone))):
        return backbone == adapter.spec.backbone
    if adapter.files:
        return adapter.files == files
    return adapter.weights is None or adapter.weights == _loaded_fingerprint(backbone, files)


def moved_to(backbone: str | None, adapter: Adapter, name: object) -> Adapter:
    """The adapter on the backbone that the user named, which must be its own, if perhaps in another folder."""
    if backbone is None or (backbone := resolve_backbone(backbone)) == adapter.spec.backbone:
        return adapter
    if not has_weights_of(backbone, adapter):
        raise UserError(f"{name} was trained on {adapter.spec.backbone}, not {backbone}. Leave out --backbone.")
    return replace(adapter, spec=_on_backbone(adapter.spec, backbone), files=files_fingerprint(backbone))


def _on_backbone(spec: ModelSpec, backbone: str) -> ModelSpec:
    return replace(spec, backbone=backbone, base=spec.base and _on_backbone(spec.base, backbone))


@lru_cache
def _loaded_fingerprint(backbone: str, files: str) -> str:
    from .encoders.backbone import load_backbone, weights_fingerprint

    return weights_fingerprint(load_backbone(backbone))
