"""Choose the device and the precision, and switch on what makes them fast."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import attrs
import torch

from vpcore.errors import UserError


@attrs.frozen
class Hardware:
    """A device, and the type that convolutions and matrix products use on it."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str, precision: str) -> "Hardware":
        """From `train.device` and a precision."""
        there = {
            "cuda": torch.cuda.is_available(),
            "mps": torch.backends.mps.is_available(),
            "cpu": True,
        }
        kind = next(name for name in there if there[name]) if device == "auto" else device
        if not there[kind]:
            raise UserError(f"train.device: there is no {kind} here. Use --set train.device=auto.")
        chosen = torch.device(kind)
        if kind == "cuda":
            chosen = torch.device(kind, int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(chosen)
        if kind == "cpu":
            _keep_freed_memory()
        half = precision == "bfloat16" or (precision == "auto" and _native_bfloat16(kind))
        return cls(chosen, torch.bfloat16 if half else torch.float32)

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"

    def autocast(self) -> AbstractContextManager[object]:
        """A context for forward passes."""
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype)


def _native_bfloat16(kind: str) -> bool:
    if kind == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    abilities = torch.cpu.get_capabilities()
    return kind == "cpu" and any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


@cache
def _keep_freed_memory() -> None:
    """By default glibc unmaps each large tensor, so every step faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
