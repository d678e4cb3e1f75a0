"""Speeds up a vision tower."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sonofit.methods.vlm.fast import attention
from sonofit.methods.vlm.fast.checks import first_that_agrees
from sonofit.ranks import Ranks

_PROBE_GRIDS = [[1, 12, 20], [2, 8, 6]]  # an image of several windows, and a clip


def _as_linear(convolution: nn.Conv3d, patches: Tensor) -> Tensor:
    """Its kernel covers a whole patch. Some torch releases run that convolution many times slower than this product."""
    return functional.linear(patches.flatten(1), convolution.weight.flatten(1), convolution.bias)


def speed_up_tile_tower(first_block: nn.Module) -> None:
    """The patch embedding leaves its output transposed. Every residual sum would keep that, and every norm copy it."""
    first_block.register_forward_pre_hook(lambda _, args: (args[0].contiguous(), *args[1:]))


@torch.no_grad()
def speed_up_grid_tower(tower: Any, ranks: Ranks) -> None:
    projection, plain = tower.patch_embed.proj, tower.config._attn_implementation
    grids, weight = torch.tensor(_PROBE_GRIDS), projection.weight
    pixels = torch.randn(int(grids.prod(1).sum()), weight[0].numel(), generator=torch.Generator().manual_seed(0))

    def features(kernel: attention.Kernel | None = None) -> list[Tensor]:
        if kernel:
            projection.forward = partial(_as_linear, projection)
            attention.attend_at_once(tower, kernel)
        return [tower(pixels.to(weight), grid_thw=grids.to(weight.device)).pooler_output]

    kernels: dict[str, attention.Kernel] = {}
    if all(ranks.gather(attention.has_varlen(weight.device, weight.dtype))):
        kernels["variable-length attention in the vision tower"] = "varlen"
    kernels["grouped attention in the vision tower"] = "grouped"
    if not first_that_agrees(kernels, features, features(), weight.dtype == torch.float32, ranks):
        tower.config._attn_implementation = plain
        del projection.forward
