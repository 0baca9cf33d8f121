"""Which devices this machine has, and what sets them apart."""

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Literal

import torch

from ..common.console import say
from ..common.cores import usable_cores
from ..common.errors import UserError


def pick_device(name: str | None = None) -> torch.device:
    """Apple's GPU is untried, so it is used only when it is asked for."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] + ["mps"] * torch.mps.is_available()
    name = name or _default_device()
    if name.replace("cuda", "cuda:0") not in gpus and name not in ("cpu", *gpus):
        raise UserError(f"There is no device '{name}' here. Choose from: {', '.join(['cpu', *gpus])}.")
    if name != "cpu" and (cause := _why_unusable(name)):
        raise UserError(f"{cause} Or pass --device cpu.")
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    return torch.device(name)


def kind_of(device: torch.device) -> Literal["cpu", "gpu"]:
    """What sizes of work go by: a CPU wants them to stay in its cache, and any GPU wants them large."""
    return "cpu" if device.type == "cpu" else "gpu"


def on_each_core[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], most: int = 1 << 10
) -> list[Result]:
    """Without gradients. A core with an item of its own waits for no other, as it would after each shared operation."""
    cores, work = torch.get_num_threads(), torch.no_grad()(work)
    if (threads := min(cores, len(items), most)) <= 1:
        return list(map(work, items))

    def take_a_share() -> None:
        torch.get_num_threads()  # which sets a new thread's count, and must not do so later
        torch.set_num_threads(cores // threads)

    try:
        with ThreadPoolExecutor(threads, initializer=take_a_share) as pool:
            return list(pool.map(work, items))
    finally:
        torch.set_num_threads(cores)


def places_of(mask: torch.Tensor, device: torch.device) -> tuple[torch.Tensor, ...]:
    """The CPU's mask as indices for a device. Indexing by a mask there would wait for all that it has queued."""
    return tuple(mask.nonzero().T.contiguous().to(device, non_blocking=True))


def has_avx512(instructions: Literal["bf16", "vnni"]) -> bool:
    in_use = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return in_use and bool(torch.cpu.get_capabilities().get(f"avx512_{instructions}"))


def has_onednn_kernels() -> bool:
    """On other CPUs oneDNN may have only a reference kernel, which is far slower than torch's own products."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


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
