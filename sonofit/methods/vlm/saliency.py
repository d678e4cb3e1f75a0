"""Where in a scan a VLM finds the evidence for an answer."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from sonofit.answers import Media, Sample
from sonofit.media.reading import frames_of
from sonofit.methods.method import ActivationMap
from sonofit.methods.vlm.backbone import Backbone
from sonofit.methods.vlm.fast.layers import blocks_of
from sonofit.methods.vlm.features.towers import PIXEL_KEYS

_DEPTHS = 2 / 12, 3 / 12, 4 / 12, 5 / 12  # higher up, attention has spread each patch's content over the picture
_BLUR = 0.8  # in patches
_SMALLER = 0.8  # a value is set against one that is this much of it


def saliency_map(backbone: Backbone, sample: Sample) -> ActivationMap | None:
    """Gradient times activation after the tower's lower blocks, for the log-odds of `sample.answer`.

    It is of the frame that counted most. None where the tower's patches cannot be put in their places.
    """
    tower, model = backbone.reader.tower, backbone.model.eval()
    if tower is None:
        return None
    inputs = backbone.reader.encoder.encode(sample)
    inputs.pop("pixel_attention_mask", None)
    pieces = {key: tower.pieces(inputs, key) for key in PIXEL_KEYS if key in inputs}
    blocks, tapped = blocks_of(model, backbone.family.tower), list[Tensor]()
    layers = [blocks[index] for index in sorted({max(round(share * len(blocks)) - 1, 0) for share in _DEPTHS})]

    def tap(_block: nn.Module, _args: tuple, output: Tensor) -> None:
        tapped.append(output.requires_grad_())

    with torch.enable_grad():
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(tap))
            for key, own in pieces.items():
                features = [tower.run(model, [piece])[0].features for piece in own]
                inputs[key] = tower.stand_in(features, list(inputs[key].shape))
        slopes = torch.autograd.grad(_log_odds(backbone, sample, inputs), tapped)

    maps = []
    for index, piece in enumerate(piece for own in pieces.values() for piece in own):
        depths = slice(index * len(layers), (index + 1) * len(layers))
        evidence = torch.stack(list(map(_evidence, tapped[depths], slopes[depths]))).sum(0)
        maps += [gaussian_filter(own, _BLUR).clip(0) for own in tower.laid_out(model, piece, evidence).cpu().numpy()]
    return _strongest(backbone, sample, maps)


def _log_odds(backbone: Backbone, sample: Sample, inputs: dict[str, Tensor]) -> Tensor:
    """Against the other options, or a smaller value. Of any other answer, just its log-probability."""
    rivals = [choice for choice in sample.choices if choice != sample.answer]
    if sample.answer_type.has_range:
        decimals = len(sample.answer.partition(".")[2])
        rivals = [f"{float(sample.answer) * _SMALLER - 10**-decimals:.{decimals}f}"]
    found = backbone.log_likelihoods([inputs] * (1 + len(rivals)), [sample.answer, *rivals], cached=True)
    return found[0] - found[1:].logsumexp(0) if rivals else found[0]


def _evidence(activations: Tensor, slopes: Tensor) -> Tensor:
    """For each patch: what it adds by differing from the average one."""
    activations, slopes = activations.detach().flatten(0, -2).float(), slopes.flatten(0, -2).float()
    return ((activations - activations.mean(0)) * slopes).sum(1)


def _strongest(backbone: Backbone, sample: Sample, maps: Sequence[np.ndarray]) -> ActivationMap | None:
    family, count = backbone.family, backbone.settings.frames
    in_order = sorted(sample.media, key=lambda media: media.is_video and backbone.reader.encoder.as_video(sample))
    shown: list[tuple[Media, int]] = []
    for media in in_order:
        joined = backbone.model.config.vision_config.temporal_patch_size if family.layout == "grids" else 1
        shown += [(media, frame) for frame in (range(0, count, joined) if media.is_video else [0])]
    if len(shown) == 1:  # of its tiles, the one that shows it whole
        maps = [maps[family.overview]]
    if len(shown) != len(maps):
        return None
    (media, frame), heat = max(zip(shown, maps, strict=True), key=lambda pair: pair[1].sum())
    return ActivationMap(media, frames_of(media, count)[frame], heat / (heat.max() or 1))
