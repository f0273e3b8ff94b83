"""Devices, private random generators, and arrays as tensors."""

import threading

import numpy as np
import torch

from .._base.seeds import draw_seed
from .._base.types import Array


def check_device(name: str) -> torch.device:
    """Return the device called "cpu", "cuda" or "cuda:N"; "auto" is CUDA if there is any."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index.isdecimal() or not colon)):
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'auto'; got {name!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={name!r} is not available: torch sees {torch.cuda.device_count()} CUDA "
            "device(s). Use device='cpu', or 'auto' to take a GPU only where there is one."
        )
    return torch.device(name)


def find_gpu(name: str) -> torch.device | None:
    """Return the device that ``check_device`` does, or None for the CPU."""
    device = check_device(name)
    return None if device.type == "cpu" else device


class _DeterministicCudnn:
    """A block in which cuDNN adds gradients in a fixed order, and its other flags are untouched.

    The flag is global, so entries are counted and the last thread to leave restores it.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.n_entries = 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.n_entries:
                self.previous = torch.backends.cudnn.deterministic
                torch.backends.cudnn.deterministic = True
            self.n_entries += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.n_entries -= 1
            if not self.n_entries:
                torch.backends.cudnn.deterministic = self.previous


DETERMINISTIC_CUDNN = _DeterministicCudnn()


def make_generator(rng: np.random.Generator, device: torch.device | str = "cpu") -> torch.Generator:
    """Return a private generator. Layers and batches made from it live on its device."""
    return torch.Generator(device).manual_seed(draw_seed(rng))


def tensor_like(array: Array, like: torch.Tensor) -> torch.Tensor:
    """Return an array on a tensor's device: floats in its precision, and integers as indices."""
    dtype = like.dtype if array.dtype.kind == "f" else torch.int64
    return torch.from_numpy(np.require(array, None, ["C", "W"])).to(like.device, dtype)


def to_tensor(array: Array, device: torch.device | str = "cpu") -> torch.Tensor:
    """Return an array as a tensor for training: floats become float32. It may share memory."""
    dtype = np.float32 if array.dtype.kind == "f" else None
    return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)
