"""Chooses how training steps run: which kernel, whether to compile, and how many layers to checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from sonofit.answers import Sample
from sonofit.console import log
from sonofit.methods import memory
from sonofit.methods.vlm.adapters import adapter_tensors
from sonofit.methods.vlm.backbone import Backbone
from sonofit.methods.vlm.fast import attention
from sonofit.methods.vlm.fast.activations import MemoryNeeds, kept_by
from sonofit.methods.vlm.fast.checks import first_that_agrees
from sonofit.methods.vlm.fast.layers import blocks_of, lean_adapters, trained_with
from sonofit.methods.vlm.inputs.encoding import Inputs
from sonofit.methods.vlm.inputs.loaders import TrainingBatches

# Compiling takes about two minutes and saves two fifths of a step, so it repays five minutes of a large GPU's work.
_OPERATIONS_WORTH_COMPILING = 6e16
_PLAIN_PATH_KEEPS = 2  # times the memory for a token, since peft copies each adapter's input to float32


@dataclass(frozen=True)
class _Path:
    kernel: attention.Kernel | None  # None pads
    compiled: bool = False


@contextmanager
def fastest_training(backbone: Backbone, batches: TrainingBatches, precision: str) -> Iterator[TrainingBatches]:
    """Call it with the adapter in place. It yields the batches, dealt anew if they have to be padded after all."""
    _measure_memory(backbone, batches, precision)
    path = _checked_path(backbone, batches, precision) if backbone.kernel else _Path(None)
    if backbone.kernel and not path.kernel:
        backbone.kernel = None
        batches = replace(batches, budget=backbone.budget)
        _measure_memory(backbone, batches, precision)
    checkpointed = _checkpointed(backbone, batches)
    how = ("packed" if path.kernel else "padded") + (" and compiled" if path.compiled else "")
    recomputed = f", and {len(checkpointed)} layers are checkpointed" if checkpointed else ""
    log.info(f"Batches are {how}, with up to {batches.largest_pass:,} tokens in a pass{recomputed}.")
    with _taking(backbone, path, checkpointed, batches.recipe.dropout or None):
        yield batches


@contextmanager
def _taking(
    backbone: Backbone, path: _Path, checkpointed: Sequence[nn.Module], dropout: float | None = None
) -> Iterator[None]:
    """`dropout` is that of a recipe which has any, or 0 to leave it out for a while."""
    model, language, before = backbone.model, backbone.family.language, backbone.kernel
    with ExitStack() as changes:
        changes.enter_context(trained_with(blocks_of(model, language) if path.compiled else [], checkpointed))
        if path.kernel:
            changes.enter_context(lean_adapters(model.get_submodule(language), dropout if path.compiled else None))
        changes.callback(setattr, backbone, "kernel", before)
        backbone.kernel = path.kernel
        yield


def _checked_path(backbone: Backbone, batches: TrainingBatches, precision: str) -> _Path:
    """The fastest that gives the loss and the gradients of the padded path on two samples."""
    model, probe = backbone.model, _probe(batches)
    prompts = [backbone.reader.inputs(sample, 0, batches.cached) for sample in probe]
    # Unlikely answers, since a loss near 0 would be mostly rounding.
    answers = [f"? {backbone.reader.target(sample)}" for sample in probe]
    language, tokens = model.get_submodule(backbone.family.language), len(probe) * max(map(batches.length, probe))
    checkpointed = _checkpointed(backbone, batches, max(_PLAIN_PATH_KEEPS * tokens / batches.largest_pass, 1))
    tensors = [tensor for tensor in adapter_tensors(model).values() if tensor.requires_grad]
    # In the modes that training will have, so that it compiles once. Dropout would make the two sides differ.
    model.eval()
    language.train()
    for layer in (layer for layer in language.modules() if isinstance(layer, nn.Dropout)):
        layer.eval()
    mixed, dropout = _mixed_dtype(precision, model.device), 0.0 if batches.recipe.dropout else None

    # With int8, the samples of a pass do affect each other's rounding.
    is_int8 = backbone.settings.quantization == "int8"
    is_rounded = (model.dtype != torch.float32 or mixed is not None) and not is_int8

    def outcome(path: _Path) -> list[Tensor]:
        with _taking(backbone, path, checkpointed, dropout), _stirred(language), ExitStack() as after:
            after.callback(model.zero_grad)
            with torch.autocast(model.device.type, mixed, enabled=mixed is not None):
                likelihoods = backbone.log_likelihoods(prompts, answers, batches.cached)
            if path.kernel and is_rounded and not _keeps_apart(backbone, prompts, answers, batches.cached):
                raise RuntimeError("one sample's tokens change another's loss")
            if likelihoods.requires_grad:
                likelihoods.sum().backward()
            gradients = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in tensors]
            return [likelihoods.detach(), torch.cat([gradient.flatten() for gradient in gradients])]

    varlen = all(backbone.ranks.gather(attention.has_varlen(model.device, model.dtype)))
    paths = {}
    if _wants_compiling(backbone, batches, varlen):
        log.info("Compiling the decoder layers, which takes about two minutes.")
        paths["compilation"] = _Path("varlen" if varlen else "grouped", compiled=True)
    if varlen:
        paths["variable-length attention"] = _Path("varlen")
    paths["packing"] = _Path("grouped")
    is_exact = not (is_rounded or is_int8)
    return first_that_agrees(paths, outcome, outcome(_Path(None)), is_exact, backbone.ranks) or _Path(None)


@torch.no_grad()
def _keeps_apart(backbone: Backbone, prompts: Sequence[Inputs], answers: Sequence[str], cached: bool) -> bool:
    """Rounding can hide a leak from the comparison with the padded path. Here both sides round alike."""
    first, *others = prompts
    tokens = first["input_ids"].clone()
    tokens[0, -3:] = tokens[0, -3:].roll(1)
    before, after = (
        backbone.log_likelihoods([prompt, *others], answers, cached)[1:]
        for prompt in (first, first | {"input_ids": tokens})
    )
    return torch.allclose(before, after, rtol=1e-5)


@contextmanager
def _stirred(module: nn.Module) -> Iterator[None]:
    """A new adapter adds nothing to its layer's output, so a wrong sum would go unseen."""
    factors = [tensor.detach() for name, tensor in adapter_tensors(module).items() if "lora_B" in name]
    random, before = torch.Generator().manual_seed(0), [tensor.clone() for tensor in factors]
    for tensor in factors:
        tensor.copy_(0.005 * torch.randn(tensor.shape, generator=random))
    try:
        yield
    finally:
        for tensor, values in zip(factors, before, strict=True):
            tensor.copy_(values)


def _probe(batches: TrainingBatches) -> list[Sample]:
    return sorted(batches.order.samples, key=lambda sample: (not sample.media, batches.length(sample)))[:2]


def _linear_layers(block: nn.Module) -> list[nn.Linear]:
    return [layer for name, layer in block.named_modules() if isinstance(layer, nn.Linear) and "lora_" not in name]


def _wants_compiling(backbone: Backbone, batches: TrainingBatches, varlen: bool) -> bool:
    """By arithmetic and never by the clock, so that a resumed run decides alike."""
    if backbone.settings.compile != "auto":
        return backbone.settings.compile
    layers = _linear_layers(backbone.model.get_submodule(backbone.family.language))
    operations = 4 * sum(layer.in_features * layer.out_features for layer in layers) * batches.total_tokens
    is_plain = not (backbone.settings.quantization or backbone.is_sharded)
    return varlen and is_plain and operations / backbone.ranks.count >= _OPERATIONS_WORTH_COMPILING


def _mixed_dtype(precision: str, device: torch.device) -> torch.dtype | None:
    if precision.startswith("32"):
        return None
    return torch.bfloat16 if precision.startswith("bf") or device.type == "cpu" else torch.float16


def _checkpointed(backbone: Backbone, batches: TrainingBatches, size: float = 1) -> list[nn.Module]:
    """For a pass that takes `size` times the memory of the largest."""
    blocks, wanted = blocks_of(backbone.model, backbone.family.language), backbone.settings.gradient_checkpointing
    count = len(blocks) * (wanted is True)
    if backbone.memory_needs:
        count = backbone.memory_needs.checkpointed_within(memory.free_bytes(backbone.model.device) / size)
    return blocks[:count] + (_trained_tower(backbone, batches) if wanted else [])


def _trained_tower(backbone: Backbone, batches: TrainingBatches) -> list[nn.Module]:
    """It sees many times the tokens, so it is checkpointed whole."""
    return blocks_of(backbone.model, backbone.family.tower) if batches.recipe.vision else []


def _measure_memory(backbone: Backbone, batches: TrainingBatches, precision: str) -> None:
    """Of the largest pass of the whole training, which is run once to see."""
    model, blocks = backbone.model, blocks_of(backbone.model, backbone.family.language)
    if backbone.settings.gradient_checkpointing != "auto" or not blocks:
        return
    samples, tower = batches.largest_samples, _trained_tower(backbone, batches)
    prompts = [backbone.reader.inputs(sample, 0, batches.cached) for sample in samples]
    answers, mixed = list(map(backbone.reader.target, samples)), _mixed_dtype(precision, model.device)
    model.eval().get_submodule(backbone.family.language).train()
    with _taking(backbone, _Path(backbone.kernel), []), torch.autocast(model.device.type, mixed, enabled=bool(mixed)):
        kept = kept_by(model, tower + blocks, lambda: backbone.log_likelihoods(prompts, answers, batches.cached))
    vision = kept.elsewhere + sum(kept.if_checkpointed[block] for block in tower)
    vision += max((kept.by_block[block] for block in tower), default=0)
    vocabulary = model.get_output_embeddings().out_features
    logits = 3 * 4 * batches.most_answer_tokens * vocabulary  # with their softmax and its gradient, in float32
    optimiser = 3 * 4 * sum(tensor.numel() for tensor in adapter_tensors(model).values())
    by_block = [kept.by_block[block] for block in blocks]
    backbone.memory_needs = MemoryNeeds(by_block, kept.if_checkpointed[blocks[0]], vision + logits + optimiser)
