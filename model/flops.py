"""What encoding a clip costs, counting a multiply-add as two."""

from .clip import VideoCLIP
from .encoders.fast import PatchTower


def clip_gflops(model: VideoCLIP, as_in_paper: bool = False) -> float:
    """The paper runs every token through the last block, and projects a frame again for each sliding group."""
    tower, frames = model.image, model.spec.frames or 1
    assert isinstance(tower, PatchTower)
    tokens, width = tower.positions.shape
    pooling = width * model.width if tower.class_tokens else 2 * tokens * width**2
    total = frames * ((tokens - tower.class_tokens) * tower.patches.weight.numel() + pooling)
    for block in tower.blocks:
        queries = 1 if block is tower.blocks[-1] and tower.class_tokens and not as_in_paper else tokens
        size = block.grouped.size if block.grouped else 1
        attending = size * (frames - size + 1) if block.grouped and block.grouped.sliding else frames
        projected = attending if as_in_paper else frames
        total += projected * (tokens * 3 + queries) * width**2
        total += attending * queries * size * tokens * width * 2
        total += frames * queries * 2 * block.up.weight.numel()
        total += model.spec.lora_rank * width * (3 * width if as_in_paper else 4 * frames * tokens)
    if model.global_attention is not None:
        total += frames * model.width * (4 * model.width + 2 * frames)
    return 2 * total / 1e9


def describe_flops(model: VideoCLIP) -> str:
    if not isinstance(model.image, PatchTower):
        return f"{model.spec.backbone} runs through open_clip's own modules."
    return f"A clip takes {clip_gflops(model):.1f} GFLOPs ({clip_gflops(model, True):.1f} as the ITA paper counts)."
