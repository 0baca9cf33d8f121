"""A CUDA device for machines without one. Its tensors are the CPU's, with a mark on their storage.

They have values, unlike torch's own fake tensors, so whole commands run on them, forward and backward. Whatever CUDA
refuses for mixing devices is refused here too, and whatever would wait for the GPU is noted.
"""

import traceback
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda:0")
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as", "backward"}
INDEXING = {"__getitem__", "__setitem__"}
NEED_VALUES = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "nonzero", "unique"}
NEED_VALUES |= {"masked_select", "bincount", "unique_consecutive"}


def on_gpu(tensor):
    return not tensor.is_mkldnn and getattr(tensor.untyped_storage(), "on_gpu", False)


def marked(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().on_gpu = True
    return result


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class FakeCUDA(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits, self.calls = [], 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in ("to", "cpu"):
            return self._move(*args, **kwargs) if name == "to" else self._move(args[0], "cpu")
        if name in ("device", "is_cuda", "is_cpu") and isinstance(args[0], torch.Tensor) and on_gpu(args[0]):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        if name == "_parse_to":
            return func(*args, **kwargs)
        tensors = tensors_in(args, kwargs)
        if kwargs.get("device") is not None:
            if torch.device(kwargs["device"]).type != "cuda":
                return func(*args, **kwargs)
            if name in ("tensor", "as_tensor") and not (tensors and on_gpu(tensors[0])):
                self._note_wait()
            made = func(*args, **kwargs | {"device": "cpu"})
            return marked(made.clone() if name == "as_tensor" else made)
        if not any(map(on_gpu, tensors)):
            return func(*args, **kwargs)
        self._check(name, args, kwargs, tensors)
        result = func(*args, **kwargs)
        return result if name in MAY_MIX else marked(result)

    def _check(self, name, args, kwargs, tensors):
        self.calls += 1
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in INDEXING and on_gpu(args[0]):
            indices = args[1] if isinstance(args[1], tuple) else args[1:2]
            masks = [each for each in tensors_in(indices) if each.dtype == torch.bool and name == "__getitem__"]
            if masks or any(
                getattr(each, "ndim", isinstance(each, list)) and not self._is_here(each) for each in indices
            ):
                self._note_wait()
            tensors = tensors_in(args[0], args[2:]) if tensors_in(indices) else []  # a slice may take the CPU's values
        if name not in MAY_MIX and any(each.ndim and not on_gpu(each) for each in tensors):
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device, but found cuda:0 and cpu")
        if name in NEED_VALUES or (name == "repeat_interleave" and len(tensors) > 1 and "output_size" not in kwargs):
            self._note_wait()

    @staticmethod
    def _is_here(index):
        return isinstance(index, torch.Tensor) and on_gpu(index)

    def _move(self, tensor, *args, copy=False, **kwargs):
        like = tensors_in(args)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return tensor.to(*args, **kwargs)
        there = on_gpu(like[0]) if like else on_gpu(tensor) if device is None else device.type == "cuda"
        if there != on_gpu(tensor) and not non_blocking:
            self._note_wait()
        moved = tensor.to(
            "cpu", dtype, copy=copy or there != on_gpu(tensor), memory_format=layout or torch.preserve_format
        )
        return marked(moved) if there else moved

    def _note_wait(self):
        frames = (frame for frame, _ in traceback.walk_stack(None))
        ours = next((each for each in frames if each.f_globals["__name__"].startswith("prvr.")), None)
        self.waits.append(ours and ours.f_code.co_qualname)


@contextmanager
def fake_cuda():
    answers = {
        "is_available": True,
        "device_count": 1,
        "mem_get_info": (80 << 30, 80 << 30),
        "memory_reserved": 0,
        "get_per_process_memory_fraction": 1.0,
        "is_bf16_supported": True,
        "set_device": None,
    }
    autocast = torch.autocast.__init__

    def on_the_cpu(self, device_type, *args, **kwargs):
        autocast(self, "cpu", *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch, FakeCUDA() as device:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
        patch.setattr(torch.autocast, "__init__", on_the_cpu)
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        # These sort their tensors by device in C++, where the mark is not seen.
        for owner, name in ((torch.nn.utils, "clip_grad_norm_"), (torch.optim.AdamW, "step")):
            patch.setattr(owner, name, _unmarked(getattr(owner, name)))
        yield device


def _unmarked(function):
    def call(*args, **kwargs):
        with torch._C.DisableTorchFunction():
            return function(*args, **kwargs)

    return call
