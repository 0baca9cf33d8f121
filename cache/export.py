"""Hand a model or its features to other programs."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ..common.console import progress, say
from ..common.errors import UserError
from ..common.files import atomic, claim_folder, exclusive, read_text, write_atomic
from ..common.formats import Format, Json, differences
from ..model.adapter import Adapter
from ..model.identity import model_fingerprint
from ..model.run_folder import SHARED, load_adapter
from .build import CacheOrPath, as_cache
from .card import model_card
from .provenance import describe_model, name_model

FORMAT = Format("prvr export", 1, keys=("model", "fingerprint"))
INFO, CARD = "export.json", "README.md"


def export_model(run: str | Path, out: str | Path, overwrite: bool = False) -> Path:
    """Write a run's adapter, merged into its backbone, as a folder that open_clip loads as local-dir:OUT."""
    import open_clip
    from safetensors.torch import save_file

    from ..common.backbones import open_clip_name
    from ..model.encoders.tokens import load_tokenizer
    from ..model.merge import merged_backbone, refuse_unless_mergeable

    adapter, out = load_adapter(run), Path(out)
    refuse_unless_mergeable(adapter.spec, run)
    clip, weights = merged_backbone(adapter.spec, adapter.plain_tensors())
    adapter.refuse_other_weights(weights)
    config = {
        "model_cfg": open_clip.get_model_config(open_clip_name(adapter.spec.backbone)[0]),
        "preprocess_cfg": open_clip.get_model_preprocess_cfg(clip),
    }
    with exclusive(out):
        claim_export(out, {"model": name_model(adapter, Path(run))}, model_fingerprint(adapter), overwrite)
        with atomic(out / "open_clip_model.safetensors") as scratch:
            save_file({name: tensor.contiguous() for name, tensor in clip.state_dict().items()}, scratch)
        write_atomic(out / "open_clip_config.json", json.dumps(config, indent=1))
        load_tokenizer(adapter.spec.backbone).save(out)
        write_atomic(out / CARD, _card(out, adapter, run, "open-clip", overwrite))
    return out


def export_adapter(run: str | Path, out: str | Path, overwrite: bool = False) -> Path:
    """Write a run's adapter and a model card. Once that folder is on the hub, `--run hf-hub:ORG/REPO` loads it."""
    adapter, out = load_adapter(run), Path(out)
    with exclusive(out):
        claim_export(
            out, {"model": name_model(adapter, Path(run))}, f"{model_fingerprint(adapter)}, adapter", overwrite
        )
        write_atomic(out / SHARED, adapter.dumps())
        write_atomic(out / CARD, _card(out, adapter, run, "adapter", overwrite))
    return out


def export_peft(run: str | Path, out: str | Path, overwrite: bool = False) -> Path:
    """Write a run's LoRA factors as a folder that `PeftModel.from_pretrained` lays over open_clip's model."""
    from .peft_export import as_peft_model

    adapter, out = load_adapter(run), Path(out)
    model = as_peft_model(adapter, run)
    others = sorted(
        {
            re.sub(r"^(image|text)\.(blocks\.\d+\.)?", "", name).split(".")[0]
            for name in adapter.tensors
            if "lora_" not in name
        }
    )
    with exclusive(out):
        claim_export(
            out,
            {"model": name_model(adapter, Path(run)), "left_out": others},
            f"{model_fingerprint(adapter)}, peft",
            overwrite,
        )
        card = _card(out, adapter, run, "peft", overwrite)  # peft writes into it
        model.save_pretrained(out, save_embedding_layers=False)  # or it asks the hub about the backbone
        write_atomic(out / CARD, card)
    if others:
        say(f"peft holds the LoRA factors alone. This run's other parts are not in {out}: {', '.join(others)}.")
    return out


def export_features(source: CacheOrPath, out: str | Path) -> Path:
    """Write VIDEO.npy for each video: float32 [frames, width], at the lengths that the model gave them."""
    cache, out = as_cache(source), Path(out)
    with exclusive(out), progress("Exporting", len(cache.videos)) as advance:
        # A model's splits may share a folder, as dense captioners expect.
        about = {
            "model": describe_model(cache),
            "dataset": Path(cache.path or "").stem if cache.library else cache.data.dataset,
        }
        claim_export(
            out, about, f"{cache.about.fingerprints['model']}, {cache.clips.times.shape[1]} frames", overwrite=False
        )
        for video, name in enumerate(cache.videos["id"]):
            file_name = "".join(quote(letter, "") if letter in "/\\%" else letter for letter in name)
            with atomic(out / f"{file_name}.npy") as scratch, scratch.open("wb") as file:
                np.save(file, cache.clips.features(video))
            advance(1)
    return out


def _card(out: Path, adapter: Adapter, run: str | Path, form: str, overwrite: bool) -> str:
    """One that is there may have been edited."""
    return read_text(out / CARD) if (out / CARD).exists() and not overwrite else model_card(adapter, Path(run), form)


def claim_export(out: Path, about: Json, fingerprint: str, overwrite: bool) -> None:
    claim_folder(out, INFO, FORMAT)
    if (out / INFO).exists():
        before = FORMAT.loads((out / INFO).read_bytes(), out / INFO)
        features = "dataset" in before  # old ones would stay among the new
        other = differences(before, {"fingerprint": fingerprint, "dataset": about.get("dataset")})
        if other and (features or not overwrite):
            way = "delete it" if features else "pass --overwrite"
            raise UserError(f"{out} holds another export, of {before['model']}. Choose another --out, or {way}.")
    write_atomic(out / INFO, FORMAT.dumps(about | {"fingerprint": fingerprint}))
