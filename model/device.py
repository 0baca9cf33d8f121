"""Check a device's name against what this machine has."""

import os
import warnings
from functools import cache

import torch

from ..common.console import say
from ..common.cores import usable_cores
from ..common.errors import UserError


def pick_device(name: str | None = None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    name = name or _default_device()
    if name.replace("cuda", "cuda:0") not in gpus and name not in ("cpu", *gpus):
        raise UserError(f"There is no device '{name}' here. Choose from: {', '.join(['cpu', *gpus])}.")
    if name != "cpu" and (cause := _why_unusable(name)):
        raise UserError(f"{cause} Or pass --device cpu.")
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    return torch.device(name)


@cache
def _default_device() -> str:
    if not torch.cuda.is_available():
        return "cpu"
    if cause := _why_unusable("cuda"):
        say(f"{cause} Until then, prvr runs on the CPU.")
    return "cpu" if cause else "cuda"


@cache
def _why_unusable(name: str) -> str | None:
    """torch also lists a card that it has no kernels for. Only running one shows that."""
    if name == "cuda" and int(os.environ.get("LOCAL_RANK", 0)) in range(1, torch.cuda.device_count()):
        name = f"cuda:{os.environ['LOCAL_RANK']}"  # so that the ranks do not all take memory on the first card
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=name).add(1).item()
    except (RuntimeError, AssertionError) as error:
        if "out of memory" in str(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        return f"torch {torch.__version__} cannot run on this GPU ({cause}). Install a build for it, from pytorch.org."
    return None
