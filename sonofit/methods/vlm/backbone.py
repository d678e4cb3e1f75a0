"""A loaded model, and the things that can be asked of it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sonofit.answers import Sample
from sonofit.console import log, progress
from sonofit.methods.memory import memory_advice
from sonofit.methods.method import Depths
from sonofit.methods.vlm import batches
from sonofit.methods.vlm.adapters import without_adapters
from sonofit.methods.vlm.families import discover_family, missing_kernels
from sonofit.methods.vlm.fast import packing
from sonofit.methods.vlm.fast.activations import MemoryNeeds
from sonofit.methods.vlm.fast.attention import Kernel, accept_segments
from sonofit.methods.vlm.fast.layers import blocks_of
from sonofit.methods.vlm.fast.sharding import in_step, shard
from sonofit.methods.vlm.fast.tower import speed_up_grid_tower, speed_up_tile_tower
from sonofit.methods.vlm.features.filling import fill_cache
from sonofit.methods.vlm.features.towers import PIXEL_KEYS
from sonofit.methods.vlm.inputs.encoding import Inputs
from sonofit.methods.vlm.inputs.passes import Budget
from sonofit.methods.vlm.inputs.reader import InputReader
from sonofit.methods.vlm.precision import answer_in_float32
from sonofit.methods.vlm.pretrained import load_weights
from sonofit.methods.vlm.quantization import load_quantized
from sonofit.ranks import Ranks

# A Qwen token has about 4,700. A CPU gains nothing from more than a few tiles at a time.
_PIXEL_VALUES_A_TOKEN = {"cuda": 4096, "cpu": 256}
_FOR_WEIGHTS = "Set model.quantization=nf4, choose a smaller model, or use trainer.strategy=fsdp on several GPUs."


class _VisionDone(Exception):
    pass


class Backbone:
    """peft puts adapters into `model` in place, so every method here serves the base and the tuned model alike."""

    def __init__(self, reader: InputReader, ranks: Ranks, sharded: bool = False) -> None:
        self.reader, self.ranks, self.is_sharded = reader, ranks, sharded
        self.chat, self.settings, self.base = reader.encoder.chat, reader.encoder.settings, reader.encoder.base
        with memory_advice("loading the model", _FOR_WEIGHTS):
            self._load()
        self.kernel: Kernel | None = None  # how packed samples are kept apart; None pads them
        self.memory_needs: MemoryNeeds | None = None  # of the latest training, if they were measured
        self._depths: dict[str, Tensor] = {}  # where there is no cache
        if self.settings.fast:
            self._speed_up()
        if self.ranks.device.type == "cuda" and (advice := missing_kernels(self.family)):
            log.warning(advice)

    def _load(self) -> None:
        encoder, device, dtype = self.reader.encoder, self.ranks.device, self.reader.dtype
        if self.settings.quantization:
            self.model = load_quantized(encoder, dtype, device)
        else:
            self.model = load_weights(self.base, self.settings, dtype)
        self.family = encoder.family or discover_family(self.model, encoder.takes_video)
        if self.is_sharded:
            shard(self.model, self.family, self.ranks)
        if not self.settings.quantization:
            self.model.to(device)
        answer_in_float32(self.model)

    def _speed_up(self) -> None:
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every shape
        if self.settings.cache and not self.reader.cache:
            log.info(f"Vision features of {self.model.config.model_type} models cannot be cached.")
        if self.family.layout == "grids":
            speed_up_grid_tower(self.model.get_submodule(self.family.tower), self.ranks)
        elif self.family.layout == "tiles":
            speed_up_tile_tower(blocks_of(self.model, self.family.tower)[0])
        if obstacle := packing.obstacle(self.model, self.family):
            log.info(f"This model takes the padded path, and is never compiled, since {obstacle}.")
        else:
            accept_segments(self.model.get_submodule(self.family.language))
            self.kernel = "grouped"

    @property
    def identity(self) -> dict[str, Any]:
        dtype = str(self.model.dtype).removeprefix("torch.")
        return {"model": str(self.base), "dtype": dtype, "quantization": self.settings.quantization}

    @property
    def budget(self) -> Budget:
        return Budget(self.settings.batch_tokens, self.settings.batch_size, self.kernel is not None)

    def in_step(self) -> AbstractContextManager[None]:
        """For work without gradients that takes another number of passes on each process."""
        return in_step(self.model, self.family, self.ranks) if self.is_sharded else nullcontext()

    @property
    def can_use_cache(self) -> bool:
        """Adapters in the tower make the stored features stale. Those in a connector inside it do not."""
        tower, connectors = f"{self.family.tower}.", tuple(f"{path}." for path in self.family.connectors)
        adapted = (name for name, _ in self.model.named_parameters() if "lora_" in name and name.startswith(tower))
        return self.reader.cache is not None and all(name.startswith(connectors) for name in adapted)

    def reading(self, cached: bool) -> AbstractContextManager[None]:
        return self.reader.tower.replaying(self.model) if self.reader.tower and cached else nullcontext()

    def placed(self, inputs: Inputs) -> Inputs:
        device, dtype = self.model.device, self.model.dtype
        moved = {key: value.to(device, non_blocking=True) for key, value in inputs.items()}
        return {key: value.to(dtype) if key.startswith("pixel_values") else value for key, value in moved.items()}

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """The tower as the cache knows it, whatever a stage has put into it or round it."""
        tower = self.model.get_submodule(self.family.tower)
        with without_adapters(tower), torch.autocast(self.model.device.type, enabled=False):
            yield

    def fill_cache(self, views: Iterable[tuple[Sample, int]]) -> None:
        if self.reader.cache:
            values = self.settings.batch_tokens * _PIXEL_VALUES_A_TOKEN[self.ranks.device.type]
            with (
                memory_advice("running the vision tower", "Lower model.batch_tokens, or model.image_tokens."),
                self.frozen(),
            ):
                fill_cache(self.reader.cache, self.model.eval(), list(views), self.ranks, values)

    @torch.no_grad()
    def vision_inputs(
        self, sample: Sample, view: int, modules: Sequence[nn.Module], outputs: bool = False
    ) -> list[Tensor]:
        """What goes into each module (or comes out of it) before the language model starts, as (tokens, width)."""
        seen: dict[nn.Module, list[Tensor]] = {module: [] for module in modules}

        def keep(module: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> None:
            seen[module].append((output if outputs else args[0]).flatten(0, -2).float())

        def stop(*_: Any) -> None:
            raise _VisionDone

        cached = self.can_use_cache
        self.model.eval()
        with ExitStack() as hooks, suppress(_VisionDone), self.reading(cached):
            for module in seen:
                hooks.enter_context(module.register_forward_hook(keep))
            hooks.enter_context(
                self.model.get_submodule(self.family.language).register_forward_pre_hook(stop, prepend=True)
            )
            self.model(**self.placed(self.reader.inputs(sample, view, cached)), use_cache=False)
        return [torch.cat(seen[module]) for module in modules]

    def mean_features(self, samples: Sequence[Sample]) -> dict[str, np.ndarray]:
        """The mean of the frozen tower's output over each sample's patches, by content hash."""
        if not self.family.connectors:
            return {}
        connector = self.model.get_submodule(self.family.connectors[0])
        distinct = list({sample.content_hash: sample for sample in samples}.values())
        ours = {
            sample.content_hash: self.vision_inputs(sample, 0, [connector])[0].mean(0).cpu().numpy()
            for sample in progress("Pooling features", self.ranks.share(distinct))
        }
        return {key: value for part in self.ranks.gather(ours) for key, value in part.items()}

    @torch.no_grad()
    def through_tower(self, inputs: Inputs, frozen: bool = True) -> tuple[Inputs, Tensor]:
        """What the cache would hold of these inputs: the same with features in place of pixels, and their depths."""
        tower, inputs, depths = self.reader.tower, dict(inputs), []
        assert tower is not None
        inputs.pop("pixel_attention_mask", None)
        for key in (key for key in PIXEL_KEYS if key in inputs):
            with self.frozen() if frozen else nullcontext():
                seen = tower.run(self.model, tower.pieces(inputs, key))
            inputs[key] = tower.stand_in([each.features for each in seen], list(inputs[key].shape))
            depths += [each.depths.cpu() for each in seen]
        return inputs, torch.cat(depths) if depths else torch.zeros(0)

    def depths(self, views: Sequence[tuple[Sample, int]]) -> Iterator[Tensor]:
        """The means of the frozen tower's middle blocks, as (pictures, width) for each view of a sample."""
        if cache := self.reader.cache:
            self.fill_cache(views)
            return (cache.depths(*view) for view in views)
        return self._measured_depths(self._depths, True, views)

    def adapted_depths(self) -> Depths:
        """Like `depths`, with the adapters that the tower has when a view is first asked for."""
        return partial(self._measured_depths, {}, False)

    def _measured_depths(
        self, known: dict[str, Tensor], frozen: bool, views: Sequence[tuple[Sample, int]]
    ) -> Iterator[Tensor]:
        encoder = self.reader.encoder
        new = list({key: view for view in views if (key := encoder.pictures_key(*view)) not in known}.items())
        self.model.eval()
        ours = {
            key: self.through_tower(encoder.encode(*view), frozen)[1]
            for key, view in progress("Running the vision tower", self.ranks.share(new))
        }
        for part in self.ranks.gather(ours):
            known |= part
        return (known[encoder.pictures_key(*view)] for view in views)

    def log_likelihoods(self, prompts: Sequence[Inputs], answers: Sequence[str], cached: bool) -> Tensor:
        return self.token_likelihoods(prompts, list(map(self.chat.answer_ids, answers)), cached)

    def token_likelihoods(self, prompts: Sequence[Inputs], ids: Sequence[list[int]], cached: bool) -> Tensor:
        """Of each prompt's answer, given as tokens."""
        with self.reading(cached):
            if self.kernel:
                return packing.log_likelihoods(self.model, self.family, prompts, ids, self.kernel, self.placed)
            inputs, targets = batches.with_answers(prompts, ids, self.chat.pad_id)
            return batches.answer_log_likelihoods(self.model, self.placed(inputs), targets, ids)
