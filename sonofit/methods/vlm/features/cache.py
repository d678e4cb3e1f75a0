"""The disk cache of encoded prompts and frozen vision features."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save

from sonofit.answers import Sample
from sonofit.cache.entries import entry_path, has_entry, read_entry, write_entry
from sonofit.errors import InputError
from sonofit.methods.vlm.features.towers import PIXEL_KEYS, Piece, Seen, Tower
from sonofit.methods.vlm.inputs.encoding import Encoder, Inputs
from sonofit.storage import digest

_DESCRIPTION = "pixels as JSON"
_PARTS = ("features", "depths")  # an entry for each, since they are seldom wanted together


@dataclass(frozen=True)
class _Prompt:
    tensors: Inputs  # all that the processor returned but the pixels
    pixels: dict[str, dict[str, Any]]  # for each pixel input, its "shape" and the digests of its "pieces"

    @property
    def pieces(self) -> list[str]:
        return [piece for pixels in self.pixels.values() for piece in pixels["pieces"]]


class FeatureCache:
    """Features are keyed by the very pixels that reach the tower, so no change of preprocessing can go unnoticed."""

    def __init__(self, folder: Path, encoder: Encoder, tower: Tower, dtype: torch.dtype) -> None:
        self.folder, self.encoder, self.tower = folder, encoder, tower
        self._weights = f"{encoder.base.revision}-{str(dtype).removeprefix('torch.')}"

    def _path(self, piece: str, part: str) -> Path:
        return entry_path(self.folder / "features" / self._weights, digest(piece, part))

    def _prompt_path(self, sample: Sample, view: int) -> Path:
        return entry_path(self.folder / "prompts", self.encoder.key(sample, view))

    def holds(self, sample: Sample, view: int = 0) -> bool:
        """Without reading the scan."""
        prompt = self._stored_prompt(sample, view)
        return prompt is not None and all(map(self.has_features, prompt.pieces))

    def has_features(self, piece: str) -> bool:
        return all(has_entry(self._path(piece, part)) for part in _PARTS)

    def prompt(self, sample: Sample, view: int = 0) -> _Prompt:
        """Needs no weights."""
        return self._stored_prompt(sample, view) or self._new_prompt(sample, view, self.encoder.encode(sample, view))

    def _stored_prompt(self, sample: Sample, view: int) -> _Prompt | None:
        if not (stored := read_entry(self._prompt_path(sample, view))):
            return None
        tensors = load(stored)
        return _Prompt(tensors, json.loads(tensors.pop(_DESCRIPTION).numpy().tobytes()))

    def _new_prompt(self, sample: Sample, view: int, inputs: Inputs) -> _Prompt:
        pixels = {
            key: {"shape": list(inputs[key].shape), "pieces": list(map(_digest, self.tower.pieces(inputs, key)))}
            for key in PIXEL_KEYS
            if key in inputs
        }
        # Tiles are resized and never padded, so their mask says nothing.
        tensors = {key: value for key, value in inputs.items() if key not in (*PIXEL_KEYS, "pixel_attention_mask")}
        description = torch.tensor(list(json.dumps(pixels).encode()), dtype=torch.uint8)
        _write(self._prompt_path(sample, view), tensors | {_DESCRIPTION: description})
        return _Prompt(tensors, pixels)

    def pieces(self, sample: Sample, view: int = 0) -> Iterator[tuple[str, Piece]]:
        inputs = self.encoder.encode(sample, view)
        prompt = self._stored_prompt(sample, view) or self._new_prompt(sample, view, inputs)
        for key, pixels in prompt.pixels.items():
            yield from zip(pixels["pieces"], self.tower.pieces(inputs, key), strict=True)

    def store(self, name: str, seen: Seen) -> None:
        for part in _PARTS:
            _write(self._path(name, part), {part: getattr(seen, part)})

    def inputs(self, sample: Sample, view: int = 0) -> Inputs:
        """The sample's inputs with features in place of pixels, for use while the tower is replaying."""
        prompt = self.prompt(sample, view)
        return prompt.tensors | {
            key: self.tower.stand_in(list(map(self._load, pixels["pieces"])), pixels["shape"])
            for key, pixels in prompt.pixels.items()
        }

    def depths(self, sample: Sample, view: int = 0) -> torch.Tensor:
        return torch.cat([self._load(piece, "depths") for piece in self.prompt(sample, view).pieces])

    def _load(self, name: str, part: str = "features") -> torch.Tensor:
        if not (stored := read_entry(self._path(name, part))):
            raise InputError(f"An entry of {self.folder} was lost while the job ran. resume= makes it again.")
        return load(stored)[part]


def _digest(piece: Piece) -> str:
    grid = None if piece.grid is None else piece.grid.tolist()
    return digest(piece.pixels.shape, grid, piece.pixels.float().numpy().tobytes())


def _write(path: Path, tensors: Inputs) -> None:
    write_entry(path, save({name: tensor.contiguous().clone() for name, tensor in tensors.items()}))
