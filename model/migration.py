"""Version 1 of adapters and resume files held the MLP's tensors with QuickGELU's slope folded into them."""

import re

from .tensors import Tensors

FOLDED = re.compile(r"\.blocks\.\d+\.(?:(up)\.(?:lora_B\.weight|weight|bias)|down\.(?:lora_B\.)?weight)$")


def unfolded(tensors: Tensors, backbone: str, power: int = 1) -> Tensors:
    """In open_clip's own units. Adam's moments of such tensors take the powers -1 and -2."""
    layers = {name: found[1] for name in tensors if (found := FOLDED.search(name))}
    if not layers:
        return tensors
    from ..common.backbones import backbone_config
    from .encoders.block import QUICK_GELU_SLOPE

    slope = QUICK_GELU_SLOPE if backbone_config(backbone).get("quick_gelu") else 1.0
    return tensors | {name: tensors[name] * slope ** (-power if up else power) for name, up in layers.items()}
