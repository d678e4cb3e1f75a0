"""Deals samples out to processes and batches."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from torch.utils.data import DataLoader, Dataset, get_worker_info

from sonofit.answers import Sample
from sonofit.data.splits.ordering import TrainingOrder
from sonofit.methods.vlm.inputs.encoding import Inputs
from sonofit.methods.vlm.inputs.parcels import Parcel
from sonofit.methods.vlm.inputs.passes import Budget
from sonofit.methods.vlm.inputs.reader import InputReader
from sonofit.ranks import Ranks
from sonofit.settings.recipe import Recipe
from sonofit.storage import seed_from

_EVALUATION_ROOM = 4  # times the tokens of a training pass, since nothing is kept for gradients


@dataclass(frozen=True)
class Batch:
    samples: Sequence[Sample]
    views: Sequence[int]
    cached: bool
    prompts: Sequence[Inputs] = ()  # filled in by the loader
    # Training only:
    loss_weights: Sequence[float] = ()  # make summed log-likelihoods the mean over the whole step's answer tokens
    step_size: int = 0
    parcel: Parcel | None = None  # the prompts, while they are on their way from a loading process

    def to(self, *_: Any, **__: Any) -> "Batch":
        """The backbone moves the tensors, once it has joined them."""
        return replace(self, prompts=self.parcel.opened(), parcel=None) if self.parcel else self

    def pin_memory(self) -> "Batch":
        """In a thread of its own, so the parcel is best opened here."""
        arrived = self.to()
        return replace(arrived, prompts=[{key: t.pin_memory() for key, t in own.items()} for own in arrived.prompts])

    def part(self, places: slice) -> "Batch":
        """Of a training batch."""
        samples, views, prompts = self.samples[places], self.views[places], self.prompts[places]
        return replace(self, samples=samples, views=views, prompts=prompts, loss_weights=self.loss_weights[places])


class _Reading(Dataset):
    def __init__(self, reader: InputReader, workers_on_machine: int) -> None:
        self.reader, self.workers_on_machine = reader, workers_on_machine

    def __getitem__(self, batch: Batch) -> Batch:
        pairs = zip(batch.samples, batch.views, strict=True)
        prompts = [self.reader.inputs(sample, view, batch.cached) for sample, view in pairs]
        if get_worker_info():
            return replace(batch, parcel=Parcel.of(prompts, self.reader.encoder.processor, self.workers_on_machine))
        return replace(batch, prompts=prompts)


def reading_loader(
    reader: InputReader, batches: "Sequence[Batch] | TrainingBatches", ranks: Ranks, workers: int
) -> DataLoader:
    reading, pinned = _Reading(reader, workers * ranks.per_node), ranks.device.type == "cuda"
    return DataLoader(reading, batch_size=None, sampler=batches, num_workers=workers, pin_memory=pinned)


def evaluation_batches(reader: InputReader, samples: Sequence[Sample]) -> list[Sequence[Sample]]:
    """The same whatever the number of processes. Like lengths go together, and the largest first, to fail early."""
    settings, reply_limit = reader.encoder.settings, reader.encoder.reply_limit
    ordered = sorted(samples, key=lambda sample: (-reply_limit(sample), -reader.prompt_length(sample)))
    budget = Budget(_EVALUATION_ROOM * settings.batch_tokens, settings.eval_batch_size, is_packed=False)
    return [ordered[part] for part in budget.filled_in_order(reader.prompt_length(s) + reply_limit(s) for s in ordered)]


def evaluation_loader(
    reader: InputReader, chunks: Sequence[Sequence[Sample]], cached: bool, ranks: Ranks, workers: int
) -> DataLoader:
    """Empty batches, not repeated samples, even the processes out."""
    ours = ranks.share([*chunks, *[()] * (-len(chunks) % ranks.count)])
    return reading_loader(reader, [Batch(chunk, [0] * len(chunk), cached) for chunk in ours], ranks, workers)


@dataclass
class TrainingBatches:
    """This process's passes, from the current step to the end of its epoch."""

    order: TrainingOrder
    recipe: Recipe
    reader: InputReader
    ranks: Ranks
    budget: Budget
    cached: bool
    steps_per_epoch: int
    total_steps: int
    current_step: Callable[[], int] = lambda: 0

    @cached_property
    def _lengths(self) -> dict[str, tuple[int, int]]:
        return {s.id: (self.reader.prompt_length(s), self.reader.target_length(s)) for s in self.order.samples}

    def length(self, sample: Sample) -> int:
        return sum(self._lengths[sample.id])

    def _answer_length(self, sample: Sample) -> int:
        return self._lengths[sample.id][1]

    @cached_property
    def _steps(self) -> list[list[Sample]]:
        epochs = range(math.ceil(self.total_steps / self.steps_per_epoch))
        return [step for e in epochs for step in self.order.steps(e)[: self.steps_per_epoch]][: self.total_steps]

    @cached_property
    def accumulation(self) -> int:
        return self.budget.fewest_rounds([list(map(self.length, step)) for step in self._steps], self.ranks.count)

    def _passes(self, step: Sequence[Sample]) -> list[list[Sample]]:
        parts = self.budget.balanced(list(map(self.length, step)), self.accumulation * self.ranks.count)
        return [[step[index] for index in part] for part in parts]

    @cached_property
    def largest_samples(self) -> list[Sample]:
        """Those of the pass with the most tokens."""
        passes = (part for step in self._steps for part in self._passes(step))
        return max(passes, key=lambda part: self.budget.cost(list(map(self.length, part))))

    @property
    def largest_pass(self) -> int:
        return self.budget.cost(list(map(self.length, self.largest_samples)))

    @property
    def most_samples(self) -> int:
        return max(len(part) for step in self._steps for part in self._passes(step))

    @property
    def most_answer_tokens(self) -> int:
        return max(sum(map(self._answer_length, part)) for step in self._steps for part in self._passes(step))

    @property
    def total_tokens(self) -> int:
        return sum(self.length(sample) for step in self._steps for sample in step)

    def __len__(self) -> int:
        return self.steps_per_epoch * self.accumulation

    def __iter__(self) -> Iterator[Batch]:
        epoch, done = divmod(self.current_step(), self.steps_per_epoch)
        for step in self.order.steps(epoch)[done : self.steps_per_epoch]:
            tokens = sum(self._token_weight(sample) * self._answer_length(sample) for sample in step)
            # Lightning divides by the accumulation, and DDP by the number of processes.
            weight = self.accumulation * self.ranks.count / tokens
            for part in self.ranks.share(self._passes(step)):
                # Every process has to take part in every pass, so one with nothing left runs a weightless sample.
                samples = part or [min(step, key=self.length)]
                weights = [weight * self._token_weight(sample) for sample in part] or [0.0]
                yield Batch(samples, [self._view(s, epoch) for s in samples], self.cached, (), weights, len(step))

    @cached_property
    def _mean_lengths(self) -> dict[tuple[str, str], float]:
        lengths = defaultdict(list)
        for sample in self.order.samples:
            lengths[sample.task, sample.scenario].append(self._answer_length(sample))
        return {scenario: fmean(found) for scenario, found in lengths.items()}

    def _token_weight(self, sample: Sample) -> float:
        """An average answer weighs the same in every scenario, or one report would drown out thirty labels."""
        return min(self._mean_lengths.values()) / self._mean_lengths[sample.task, sample.scenario]

    def _view(self, sample: Sample, epoch: int) -> int:
        if self.recipe.augment == "fresh":
            return 1 + seed_from(self.order.seed, epoch, sample.id)
        return (epoch + seed_from(self.order.seed, sample.id)) % self.recipe.stored_views(len(self.order.samples))
