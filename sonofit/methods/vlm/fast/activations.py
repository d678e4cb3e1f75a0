"""What a training pass keeps for its backward pass, as measured, and how many layers that leaves to checkpoint."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

_USABLE_MEMORY = 0.85  # the rest goes to the allocator's gaps, and to kernels' own scratch space


@dataclass
class Kept:
    """In bytes, by one pass."""

    by_block: Counter[nn.Module] = field(default_factory=Counter)
    if_checkpointed: Counter[nn.Module] = field(default_factory=Counter)  # a block's input
    elsewhere: int = 0  # by the layers before and between the blocks, such as the connector


def kept_by(model: nn.Module, blocks: Sequence[nn.Module], forward: Callable[[], object]) -> Kept:
    """Only one block's tensors are held at a time."""
    # A sharded weight has no storage of its own, and its gathered copy is freed before a block is added up.
    whole = (tensor for tensor in chain(model.parameters(), model.buffers()) if not isinstance(tensor, DTensor))
    weights = {tensor.untyped_storage().data_ptr() for tensor in whole}
    saved: dict[int, Tensor] = {}
    kept = Kept()

    def note(tensor: Tensor) -> None:
        if (place := tensor.untyped_storage().data_ptr()) not in weights:
            saved[place] = tensor.detach()  # held, or the next tensor could take its address

    def released() -> int:
        size = sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
        saved.clear()
        return size

    def before(*_: object) -> None:
        kept.elsewhere += released()

    def after(block: nn.Module, _args: object, output: Any) -> None:
        kept.by_block[block] += released()
        kept.if_checkpointed[block] += (output if isinstance(output, Tensor) else output[0]).nbytes

    with ExitStack() as hooks, torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda _: None):  # type: ignore[arg-type,return-value]
        for block in blocks:
            hooks.enter_context(block.register_forward_pre_hook(before))
            hooks.enter_context(block.register_forward_hook(after))
        forward()
    return kept


@dataclass(frozen=True)
class MemoryNeeds:
    """In bytes, beside the weights."""

    by_block: list[int]  # of the language model
    block_input: int  # what a checkpointed block keeps
    others: int  # the tower, the connector, the logits, the gradients and the optimiser

    def peak(self, checkpointed: int) -> int:
        """With the first blocks checkpointed. One block's worth is needed again while its gradient is worked out."""
        kept = sum(self.by_block[checkpointed:]) + checkpointed * self.block_input
        return kept + max(self.by_block, default=0) + self.others

    def checkpointed_within(self, free: float) -> int:
        counts = range(len(self.by_block))
        return next((count for count in counts if self.peak(count) <= _USABLE_MEMORY * free), len(self.by_block))
