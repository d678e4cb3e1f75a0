"""The processes of a job. They start once, before any work, and every Trainer then finds them running."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from lightning import Fabric
from lightning.fabric.utilities.exceptions import MisconfigurationException

from sonofit import cluster
from sonofit.errors import InputError, ReportedElsewhere, first_line

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    group: Any = None
    nodes: int = 1

    @classmethod
    def launch(cls, trainer: Mapping[str, Any], refusal: str | None = None) -> "Ranks":
        """Start the processes that the trainer's settings ask for, or raise `refusal` if that is several."""
        placement = {key: trainer[key] for key in ("accelerator", "devices", "num_nodes")}
        if placement["accelerator"] == "auto":  # Lightning would also pick Apple's GPU, which is untried
            placement["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
        if trainer["num_nodes"] not in (None, 1) and not (cluster.launched_layout() or "MASTER_ADDR" in os.environ):
            raise InputError("trainer.num_nodes needs a launcher. Start the job on each node with torchrun or srun.")
        try:
            fabric = Fabric(**placement, plugins=[cluster.environment()])
        except (ValueError, TypeError, RuntimeError, MisconfigurationException) as error:
            raise InputError(f"Check trainer.accelerator and trainer.devices: {first_line(error)}") from error
        if fabric.world_size == 1 and len(getattr(fabric.strategy, "parallel_devices", None) or ()) <= 1:
            return cls(device=fabric.device)
        if "ipykernel" in sys.modules:
            refusal = "Several devices need a script or the command line, since each starts the program again."
        if refusal:
            raise InputError(refusal)
        try:
            fabric.launch()
        except ValueError as error:
            raise InputError(f"{first_line(error)} Leave out trainer.devices and trainer.num_nodes.") from error
        # Reading a large data set on one process can outlast the time-out of the training group.
        group = distributed.new_group(backend="gloo", timeout=timedelta(days=1))
        return cls(fabric.global_rank, fabric.world_size, fabric.device, group, trainer["num_nodes"])

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def per_node(self) -> int:
        return self.count // self.nodes

    @property
    def local_rank(self) -> int:
        return self.rank % self.per_node

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.count]

    def gather(self, value: T) -> list[T]:
        """Every process's value, on every process."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, value, group=self.group)
        return values

    def on_first(self, work: Callable[[], T]) -> T:
        """Run on the first process alone, and hand the result to all."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [False, None]
        try:
            if self.is_first:
                outcome = [True, work()]
        finally:
            distributed.broadcast_object_list(outcome, src=0, group=self.group)
        if not outcome[0]:
            raise ReportedElsewhere
        return outcome[1]
