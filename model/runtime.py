"""The one place that picks the precision, compilation and how memory is spent."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import psutil
import torch
import torch.compiler.config
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from ..common.errors import UserError
from .device import has_avx512, has_float64, on_each_core, pick_device
from .encoders.fast import Head, PatchTower
from .encoders.stock import StockTower
from .encoders.towers import ImageTower
from .method import Method

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

CPU_CHUNK_VALUES = 1600 * 768  # tokens x width: what passes through a block without leaving the cache
CPU_ACTIVATION_BYTES = 6 << 30  # a job's real allowance may be far below what the machine has free
GPU_ACTIVATION_SHARE = 0.7  # the rest is for text, batches in flight and fragmentation
SAVED_VALUES = 13  # a block keeps this many tensors of its input's size for the backward pass
WORKING_VALUES = 24  # and needs this many more while it runs
COMPILE_FROM_VALUES = 5e11  # tokens x width x blocks; from here an H100 saves the 20 s that compiling takes


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    activation_bytes: float

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}"

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    def place(self, model: torch.nn.Module, lazy_words: bool = False) -> None:
        """Move a model here. What is trained, the heads, a user's method and open_clip's own modules stay in fp32.

        With `lazy_words` the table of words stays in its file, from which only the rows that are used are read.
        """
        exact = {
            p for each in model.modules() if isinstance(each, Head | Method | StockTower) for p in each.parameters()
        }
        lazy = {each.weight for each in model.modules() if lazy_words and isinstance(each, torch.nn.Embedding)}
        for parameter in set(model.parameters()) - lazy:
            dtype = torch.float32 if parameter.requires_grad or parameter in exact else self.dtype
            # Always a copy: one tensor left in the weights' file would keep all of that mapped.
            parameter.data = parameter.data.to(self.device, dtype, copy=True)
        for buffer in model.buffers():
            buffer.data = buffer.data.to(self.device)
        for tower in model.modules():
            if isinstance(tower, StockTower):
                tower.precision = self.dtype

    @property
    def allocate(self) -> Callable[[tuple[int, ...]], np.ndarray] | None:
        """A source of host memory for frames, if this device copies from one kind fastest."""
        if self.device.type != "cuda":
            return None
        return lambda shape: torch.empty(shape, dtype=torch.uint8, pin_memory=True).numpy()

    def send(self, array: np.ndarray) -> Tensor:
        """Copy to the device without waiting for the work that it has queued."""
        narrowed = array.dtype == np.float64 and not has_float64(self.device)
        return torch.from_numpy(array.astype(np.float32) if narrowed else array).to(self.device, non_blocking=True)

    def autocast(self) -> torch.autocast:
        """For a model that is trained whole, and so stays in fp32."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def loss_scaler(self) -> torch.GradScaler:
        return torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)

    def run_tower(self, tower: ImageTower, frames: Tensor) -> Tensor:
        """Encode [C,T,...] in chunks of clips. Without gradients, each core of a CPU takes chunks of its own.

        With them, chunks whose activations do not fit are recomputed going back. The batch stays whole, so the
        gradients are the same however little memory there is.
        """
        values = frames.shape[1] * tower.values
        saved = SAVED_VALUES * tower.depth if torch.is_grad_enabled() else 0
        fitting = max(1, int(self.activation_bytes / (values * (saved + WORKING_VALUES) * self.dtype.itemsize)))
        size = min(fitting, max(1, CPU_CHUNK_VALUES // values)) if self.device.type == "cpu" else fitting
        if self.device.type == "cpu" and not saved:
            size = min(math.ceil(size / 2), math.ceil(len(frames) / torch.get_num_threads()))
            return torch.cat(on_each_core(tower, frames.tensor_split(math.ceil(len(frames) / size)), fitting // size))
        chunks = frames.to(self.device, non_blocking=True).tensor_split(math.ceil(len(frames) / size))

        def encode(chunk: Tensor) -> Tensor:
            with self._attention_kernels(tower):
                return tower(chunk)

        # The last chunks are the first that the backward pass frees.
        recomputed = len(chunks) - fitting // size if saved else 0
        outputs = [
            checkpoint(encode, chunk, use_reentrant=False) if number < recomputed else encode(chunk)
            for number, chunk in enumerate(chunks)
        ]
        return torch.cat(outputs)  # pyright: ignore[reportArgumentType]

    def compile_if_worthwhile(self, tower: ImageTower, frame_passes: int) -> None:
        """Compile the image tower for a job of this many forward passes over a frame (a training pass is two).

        The text tower stays eager: its shapes change with every batch, and it runs in the image tower's shadow.
        """
        work = frame_passes * tower.values * tower.depth
        if (
            self.device.type == "cuda"
            and isinstance(tower, PatchTower)
            and work >= COMPILE_FROM_VALUES
            and self._can_compile()
        ):
            compile_tower(tower)

    def _can_compile(self) -> bool:
        try:
            torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=self.device))
        except Exception:  # no C compiler, no Triton, or a card too old for it
            return False
        return True

    @contextlib.contextmanager
    def _attention_kernels(self, tower: ImageTower) -> Iterator[None]:
        # On short sequences the memory-efficient kernel is twice as fast as flash attention.
        short = self.device.type == "cuda" and isinstance(tower, PatchTower) and len(tower.positions) <= 64
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]) if short else contextlib.nullcontext():
            yield


def compile_tower(tower: PatchTower, compiler: Callable = torch.compile) -> None:
    """Block by block, so that equal blocks share one graph."""
    # Each kind of block has a graph for training and one for encoding.
    torch.compiler.config.recompile_limit = 64
    tower.embed = _for_any_batch(compiler(tower.embed))
    for block in tower.blocks:
        block.forward = _for_any_batch(compiler(block.forward))


def _for_any_batch(compiled: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Left alone, torch makes a graph for the first batch size, and a general one when a second size comes.

    A chunk could then go forward through the one and be recomputed through the other, which checkpointing refuses.
    """

    def run(x: Tensor, **options: bool) -> Tensor:
        torch._dynamo.maybe_mark_dynamic(x, 0)
        return compiled(x, **options)

    return run


def pick_runtime(device: str | None = None, precision: str | None = None) -> Runtime:
    chosen = pick_device(device)
    if precision not in (None, *PRECISIONS):
        raise UserError(f"There is no precision '{precision}'. Choose from: {', '.join(PRECISIONS)}.")

    if chosen.type == "cpu":
        fastest = "bf16" if has_avx512("bf16") else "fp32"
        return Runtime(chosen, precision or fastest, min(CPU_ACTIVATION_BYTES, psutil.virtual_memory().available / 2))
    if chosen.type == "mps":
        return Runtime(chosen, precision or "fp32", GPU_ACTIVATION_SHARE * torch.mps.recommended_max_memory())
    if chosen.index is not None:
        torch.cuda.set_device(chosen)
    free, total = torch.cuda.mem_get_info()
    usable = min(free + torch.cuda.memory_reserved(), total * torch.cuda.get_per_process_memory_fraction())
    fastest = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return Runtime(chosen, precision or fastest, GPU_ACTIVATION_SHARE * usable)
