"""The device and the precision. Nothing here outlasts the context that sets it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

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
        available = {
            "cuda": torch.cuda.is_available(),
            "mps": torch.backends.mps.is_available(),
            "cpu": True,
        }
        if device == "auto":
            device = next(name for name in available if available[name])
        kind, _, card = device.partition(":")
        if not available[kind]:
            raise UserError(f"train.device: there is no {kind} here. Use --set train.device=auto.")
        chosen = torch.device(kind)
        if kind == "cuda":
            # Under torchrun, the processes take the cards from the named one on.
            index = int(card or 0) + int(os.environ.get("LOCAL_RANK", "0"))
            count = torch.cuda.device_count()
            if index >= count:
                raise UserError(
                    f"train.device: there is no cuda:{index} here; the cards are 0 to {count - 1}."
                )
            chosen = torch.device(kind, index)
        half = precision == "bfloat16" or (precision == "auto" and _native_bfloat16(kind))
        return cls(chosen, torch.bfloat16 if half else torch.float32)

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"

    def autocast(self) -> AbstractContextManager[object]:
        """A context for forward passes."""
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype)

    @contextmanager
    def selected(self, *, tune: bool = True) -> Iterator[None]:
        """A context for a whole job: its card is the current one, and float32 is not TF32.

        With `tune`, cuDNN times its algorithms once for each shape, which pays for many calls.
        """
        if self.device.type != "cuda":
            yield
            return
        cudnn = torch.backends.cudnn
        before = torch.cuda.current_device(), cudnn.benchmark, cudnn.allow_tf32
        torch.cuda.set_device(self.device)
        cudnn.benchmark, cudnn.allow_tf32 = tune, False
        try:
            yield
        finally:
            card, cudnn.benchmark, cudnn.allow_tf32 = before
            # Under torchrun, going back would claim memory on another rank's card.
            if "LOCAL_RANK" not in os.environ:
                torch.cuda.set_device(card)


def _native_bfloat16(kind: str) -> bool:
    if kind == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    abilities = torch.cpu.get_capabilities()
    return kind == "cpu" and any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
