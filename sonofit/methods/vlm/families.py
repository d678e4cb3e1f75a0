"""What differs between model families, as data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Literal

from torch import nn

from sonofit.answers.regions import RESIZED_PIXELS, SHARES, THOUSANDTHS, THOUSANDTHS_Y_FIRST, Convention
from sonofit.errors import InputError


@dataclass(frozen=True)
class Block:
    """The layers of one block of a vision tower, by their paths within it."""

    norms: tuple[str, str]  # before the attention, and before the MLP
    attention_inputs: tuple[str, ...]  # query, key and value, or one layer that gives all three
    attention_output: str
    mlp_output: str
    scales: tuple[str, str] | None = None  # the vectors that multiply those two outputs


@dataclass(frozen=True)
class Family:
    """Module paths start from the model that AutoModelForImageTextToText returns."""

    tower: str
    connectors: tuple[str, ...]  # the main one first; a list stands for each of its members
    language: str = "model.language_model"
    # How pixels reach the tower: fixed-size tiles, or a patch grid for each image. None cannot be cached.
    layout: Literal["tiles", "grids"] | None = None
    # How a token budget is set on the processor (see budgets.py). Whatever is still over it gets shrunk.
    budget: Literal["pixels_a_frame", "pixels_a_clip", "tile_side", "tile_count"] | None = None
    image_tokens: int | None = None  # the budget where none is set; None leaves it to the processor
    overview: int = -1  # among the tiles of an image, the one that shows it whole
    takes_video: bool = True  # else a clip goes in as timed images
    mixes_media: bool = True  # else that also goes for a clip in one prompt with an image
    template_options: Mapping[str, Any] = field(default_factory=dict)
    # A connector that is a bare (in, out) matrix: its path, and the module whose output it multiplies.
    connector_matrix: tuple[str, str] | None = None
    shares_prompt: bool = True  # its attention cache can be copied, so that one reading of a prompt serves all options
    packs: bool = False  # samples can lie end to end in one row (see packing.py)
    coordinates: Convention = SHARES
    kernels: Mapping[str, str] = field(default_factory=dict)  # what a GPU needs for speed: packages, by their modules
    block: Block | None = None
    tower_norm: str | None = None  # after the tower's last block, where the connector gets its output
    connector_norm: str | None = None  # before the main connector's first weight


def _qwen_block(mlp_output: str) -> Block:
    return Block(("norm1", "norm2"), ("attn.qkv",), "attn.proj", f"mlp.{mlp_output}")


_SEPARATE = ("q_proj", "k_proj", "v_proj")
_SIGLIP = Block(
    ("layer_norm1", "layer_norm2"), tuple(f"self_attn.{name}" for name in _SEPARATE), "self_attn.out_proj", "mlp.fc2"
)
_INTERN_VIT = Block(
    ("layernorm_before", "layernorm_after"),
    tuple(f"attention.{name}" for name in _SEPARATE),
    "attention.projection_layer",
    "mlp.fc2",
    scales=("lambda_1", "lambda_2"),
)
_QWEN2 = Family(
    "model.visual",
    ("model.visual.merger",),
    layout="grids",
    budget="pixels_a_frame",
    image_tokens=640,
    packs=True,
    connector_norm="model.visual.merger.ln_q",
)
_QWEN3 = Family(
    "model.visual",
    ("model.visual.merger",),
    layout="grids",
    budget="pixels_a_clip",
    image_tokens=512,
    coordinates=THOUSANDTHS,
    block=_qwen_block("linear_fc2"),
    connector_norm="model.visual.merger.norm",
)
_PROJECTOR = ("model.multi_modal_projector",)

FAMILIES = {
    "qwen2_vl": replace(_QWEN2, coordinates=THOUSANDTHS, block=_qwen_block("fc2")),
    "qwen2_5_vl": replace(_QWEN2, coordinates=RESIZED_PIXELS, block=_qwen_block("down_proj")),
    "qwen3_vl": replace(_QWEN3, connectors=(*_QWEN3.connectors, "model.visual.deepstack_merger_list"), packs=True),
    "qwen3_5": replace(
        _QWEN3,
        template_options={"enable_thinking": False},
        kernels={"fla": "flash-linear-attention", "causal_conv1d": "causal-conv1d"},
    ),
    "smolvlm": Family(
        "model.vision_model",
        ("model.connector",),
        language="model.text_model",
        layout="tiles",
        budget="tile_side",
        image_tokens=64,
        mixes_media=False,
        packs=True,
        block=_SIGLIP,
        tower_norm="model.vision_model.post_layernorm",
    ),
    "gemma3": Family(
        "model.vision_tower",
        _PROJECTOR,
        layout="tiles",
        takes_video=False,
        coordinates=THOUSANDTHS_Y_FIRST,
        connector_matrix=(f"{_PROJECTOR[0]}.mm_input_projection_weight", f"{_PROJECTOR[0]}.mm_soft_emb_norm"),
        block=_SIGLIP,
        tower_norm="model.vision_tower.post_layernorm",
        connector_norm=f"{_PROJECTOR[0]}.mm_soft_emb_norm",
    ),
    "internvl": Family(
        "model.vision_tower",
        _PROJECTOR,
        layout="tiles",
        budget="tile_count",
        image_tokens=256,
        coordinates=THOUSANDTHS,
        block=_INTERN_VIT,
        tower_norm="model.vision_tower.layernorm",
        connector_norm=f"{_PROJECTOR[0]}.layer_norm",
    ),
    "llava_onevision": Family(
        "model.vision_tower", _PROJECTOR, layout="tiles", image_tokens=1536, overview=0, block=_SIGLIP
    ),
}


def discover_family(model: Any, takes_video: bool) -> Family:
    """Find the parts of a model that has no record here. It runs on the plain path, with no cache."""
    paths = {module: path for path, module in model.named_modules()}
    tower, language = paths[model.get_encoder(modality="image")], paths[model.get_decoder()]
    if not tower or not language or tower.startswith(f"{language}."):
        raise InputError(f"sonofit cannot tell the vision tower of {type(model).__name__} from its language model.")
    named = [path for path in paths.values() if re.search(r"(connector|projector|merger|resampler)$", path)]
    outermost = tuple(path for path in named if not any(path.startswith(f"{other}.") for other in named))
    return Family(tower, outermost, language, takes_video=takes_video, shares_prompt=False)


def missing_kernels(family: Family) -> str | None:
    """Advice, since transformers falls back to a slow path and its own warning is hidden."""
    if missing := [package for module, package in family.kernels.items() if not _loads(module)]:
        remedy = 'pip install "sonofit[qwen3_5]"'
        return f"Without a working {' and '.join(missing)}, this model is slow. For speed: {remedy}."
    return None


def _loads(module: str) -> bool:
    try:
        import_module(module)
    except Exception:  # as one does that was built for another torch
        return False
    return True


def connector_paths(model: nn.Module, family: Family) -> list[str]:
    paths = []
    for path in family.connectors:
        module = model.get_submodule(path)
        paths += [f"{path}.{index}" for index in range(len(module))] if isinstance(module, nn.ModuleList) else [path]
    return paths
