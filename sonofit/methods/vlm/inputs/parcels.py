"""Gets a batch from a loading process to the main one, in few bytes and without filling the shared memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from sonofit.methods.vlm.features.towers import PIXEL_KEYS
from sonofit.methods.vlm.inputs.encoding import Inputs
from sonofit.methods.workers import fits_shared_memory

_LEVELS = " levels"


@dataclass(frozen=True)
class Parcel:
    shared: Sequence[Inputs]  # of each prompt: its pixels at most, since each tensor here holds a file open
    piped: Sequence[bytes]  # the rest

    @classmethod
    def of(cls, prompts: Sequence[Inputs], processor: Any, processes: int) -> "Parcel":
        """`processes` are all that load on this machine."""
        small = [_in_eight_bits(prompt, processor.image_processor) for prompt in prompts]
        size = sum(tensor.nbytes for prompt in small for tensor in prompt.values())
        keys = PIXEL_KEYS if fits_shared_memory(size, processes) else {}
        return cls(
            [{key: tensor for key, tensor in prompt.items() if key in keys} for prompt in small],
            [save({key: t.contiguous().clone() for key, t in prompt.items() if key not in keys}) for prompt in small],
        )

    def opened(self) -> list[Inputs]:
        return [_restored(shared | load(piped)) for shared, piped in zip(self.shared, self.piped, strict=True)]


def _by_channel(pixels: Tensor) -> Tensor:
    """(anything, 3, anything), for tiles and for rows of patches alike."""
    return pixels.view(len(pixels), 3, -1) if pixels.ndim == 2 else pixels.view(-1, 3, pixels.shape[-2:].numel())


def _in_eight_bits(prompt: Inputs, processor: Any) -> Inputs:
    """Normalised pixels as the bytes that they came from, with a table of each byte's value. Only if that is exact."""
    small = dict(prompt)
    for key in (key for key in prompt if key.startswith("pixel_values") and prompt[key].dtype == torch.float32):
        pixels = prompt[key].contiguous()
        has_channels = pixels.shape[1] % 3 == 0 if pixels.ndim == 2 else pixels.ndim > 3 and pixels.shape[-3] == 3
        if not (has_channels and getattr(processor, "image_mean", None)):  # such as cached features
            continue
        values = _by_channel(pixels)
        mean, spread = (torch.tensor(own).view(-1, 1) for own in (processor.image_mean, processor.image_std))
        codes = ((values * spread + mean) * 255).round_().clamp_(0, 255).to(torch.uint8)
        levels = torch.zeros(3, 256)
        for channel in range(3):
            levels[channel, codes[:, channel].int()] = values[:, channel]
        coded = {key: codes.view(pixels.shape), key + _LEVELS: levels}
        if torch.equal(_restored(coded)[key], pixels):
            small |= coded
    return small


def _restored(prompt: Inputs) -> Inputs:
    whole = {key: tensor for key, tensor in prompt.items() if not key.endswith(_LEVELS)}
    for key in (key for key in whole if key + _LEVELS in prompt):
        codes, levels = _by_channel(prompt[key]), prompt[key + _LEVELS]
        whole[key] = torch.stack([levels[c][codes[:, c].int()] for c in range(3)], 1).view(prompt[key].shape)
    return whole
