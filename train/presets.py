"""Named sets of settings, and the paper's ablations."""

from ..common.errors import UserError
from ..common.formats import Json
from ..eval.grid import TEMPERATURES, THRESHOLDS, TOP_KS

LORA_ALONE = {"groups": [], "frame_embedding": False, "global_attention": False}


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
