"""Check a device's name against what this machine has."""

import loky
import torch

from ..common.errors import UserError


def pick_device(name: str | None = None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name.replace("cuda", "cuda:0") not in gpus and name not in ("cpu", *gpus):
        raise UserError(f"There is no device '{name}' here. Choose from: {', '.join(['cpu', *gpus])}.")
    torch.set_num_threads(min(torch.get_num_threads(), loky.cpu_count()))  # torch overlooks CPU quotas
    return torch.device(name)
