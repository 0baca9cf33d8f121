"""Named sets of settings, and the paper's ablations."""

from ..common.errors import UserError
from ..common.formats import Json
from ..eval.grid import TEMPERATURES, THRESHOLDS, TOP_KS

LORA_ALONE = {"groups": [], "frame_embedding": False, "global_attention": False}

# Where a recipe differs from the settings' own defaults, which are ITA's.
RECIPE_DEFAULTS: dict[str, Json] = {
    "ita": {},
    "srl-clip": {
        **LORA_ALONE,
        **{"lora_rank": 64, "lora_alpha": 64, "lora_towers": ["image"], "lora_layers": ["q", "k", "v"]},
        **{"contextualizer": 6, "max_tokens": 77, "top_k": 1, "lr": 1e-6, "batch_size": 20, "epochs": 40},
    },
    "situations": {"lr": 1e-4, "batch_size": 16, "epochs": 15, "weight_decay": 0},
}


def preset_settings(name: str, frames: int) -> Json:
    presets = {
        "paper": {},
        "authors": {"global_attention_start": "random", "drop_last": True, "segments": "authors"},
        "small": {"top_k": max(1, frames // 8), "relative_bias_start": -10.0},
    }
    if not isinstance(name, str) or name not in presets:
        raise UserError(f"There is no preset '{name}'. Choose from: {', '.join(presets)}.")
    return presets[name]


GROUP_SIZES = ([], [2], [4], [2, 2], [2, 4], [4, 4], [4, 8], [2, 4, 8])

# Each cell's label and settings.
ABLATIONS: dict[str, dict[str, Json]] = {
    "components": {
        "LoRA, best frame": LORA_ALONE | {"top_k": 1},
        "+ grouped attention": {"frame_embedding": False, "relative_bias": False, "top_k": 1},
        "+ temporal bias": {"top_k": 1},
        "LoRA, weighted frames": LORA_ALONE,
        "all": {},
    },
    "topk": {f"k = {k}": {"top_k": k} for k in TOP_KS},
    "temperature": {f"temperature {t}": {"temperature": t} for t in TEMPERATURES},
    "groups": {
        **{f"groups {sizes}": {"groups": sizes} for sizes in GROUP_SIZES},
        "overlapping [4, 4]": {"groups": [4, 4], "grouping": "overlapping"},
        "sliding [2, 4]": {"grouping": "sliding"},
    },
    "threshold": {"top k": {}, **{f"threshold {t}": {"threshold": t} for t in THRESHOLDS}},
}
