"""Any timm or transformers image model as a function from pictures to features."""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from sonofit.errors import InputError, ModelUnavailable, first_line
from sonofit.libraries import import_bitsandbytes_offline
from sonofit.storage import digest

_BANDS = 4  # from the probe downwards


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # timm passes on those of several HTTP libraries
        raise ModelUnavailable(
            f"The backbone {name} cannot be loaded: {first_line(error)}\n"
            "  Give a timm name, a transformers id, or a folder that holds either kind of model."
        ) from error


def _timm_name(name: str) -> str | None:
    folder = Path(name).expanduser()
    if folder.is_dir():
        return f"local-dir:{folder}" if '"pretrained_cfg"' in (folder / "config.json").read_text() else None
    return f"hf-hub:{name}" if name.startswith("timm/") else None if "/" in name else name


class ImageBackbone(nn.Module):
    """With `classes`, a timm model keeps a classifier of that many outputs.

    With `middle`, the features come from two thirds of the way up: their mean in each band, and their maximum.
    """

    mean: Tensor
    spread: Tensor

    def __init__(
        self, name: str, size: int, classes: int = 0, checkpoint: Path | None = None, middle: bool = False
    ) -> None:
        super().__init__()
        self._name, self._reads_middle = name, middle
        with _explained(name):
            timm_name = _timm_name(name)
            self._is_timm = timm_name is not None
            if timm_name:
                self.model, statistics = _timm_model(timm_name, size, classes, pretrained=checkpoint is None)
            else:
                self.model, statistics = _transformers_model(name)
        if classes and not timm_name:
            raise InputError(f"model=pretrained takes a timm model, which {name} is not.")
        if checkpoint:
            load_weights(self.model, checkpoint, "Check model.backbone, and give one of model.labels for each output.")
        for key, values in zip(("mean", "spread"), statistics, strict=True):
            self.register_buffer(key, 255 * torch.tensor(values)[:, None, None], persistent=False)
        self.requires_grad_(False).eval()
        self._blank = torch.zeros(1, 3, size, size)
        try:
            self.width: int = self(self._blank).shape[1]
        except (RuntimeError, ValueError, AssertionError, TypeError) as error:
            raise InputError(f"{name} refuses images of model.image_size={size} ({first_line(error)}).") from error
        slices = (t.flatten()[:: max(t.numel() // 256, 1)].numpy().tobytes() for t in self.model.state_dict().values())
        self.revision = digest(*slices)[:16]

    def train(self, mode: bool = True) -> Self:
        """Never: batches of a few clips would ruin the batch norms' statistics."""
        return super().train(False)

    def forward(self, pictures: Tensor) -> Tensor:
        """(pictures, 3, size, size), from 0 to 255, to (pictures, width)."""
        pixels = (pictures - self.mean) / self.spread
        if self._is_timm and not self._reads_middle:
            return self.model(pixels)
        return self._pooled(self._hidden(pixels))

    def _hidden(self, pixels: Tensor) -> Tensor:
        model: Any = self.model
        if self._reads_middle:
            return self._middle(pixels)
        return model.forward_features(pixels) if self._is_timm else model(pixel_values=pixels).last_hidden_state

    def _middle(self, pixels: Tensor) -> Tensor:
        """(pictures, channels, rows, columns)"""
        model: Any = self.model
        if not self._is_timm:
            blocks = model(pixel_values=pixels, output_hidden_states=True).hidden_states[1:]
        elif hasattr(model, "forward_intermediates"):
            blocks = model.forward_intermediates(pixels, intermediates_only=True)
        else:
            raise InputError(f"timm gives no access to the middle of {self._name}. Set model.features=output.")
        hidden = blocks[math.ceil(2 * len(blocks) / 3) - 1]
        if hidden.ndim == 4:
            return hidden
        side = math.isqrt(hidden.shape[1])  # class and register tokens come first
        return hidden[:, -(side**2) :].mT.unflatten(2, (side, side))

    def _pooled(self, hidden: Tensor) -> Tensor:
        if self._reads_middle:
            return torch.cat([functional.adaptive_avg_pool2d(hidden, (_BANDS, 1)).flatten(1), hidden.amax((2, 3))], 1)
        if self._is_timm:
            return self.model.forward_head(hidden)  # type: ignore[operator]
        return hidden.mean((2, 3)) if hidden.ndim == 4 else torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1)

    def activation_map(self, picture: Tensor, direction: Tensor) -> Tensor:
        """Grad-CAM: (rows, columns), how far each place of one picture moves its features along `direction`."""
        with torch.no_grad():
            hidden = self._hidden(((picture - self.mean) / self.spread)[None])
        with torch.enable_grad():
            [slopes] = torch.autograd.grad(self._pooled(hidden.requires_grad_())[0] @ direction, hidden)
        values, slopes = hidden[0].detach(), slopes[0]
        if self._reads_middle:  # its slopes differ from place to place
            return ((values - values.mean((1, 2), keepdim=True)) * slopes).sum(0)
        if values.ndim == 3:
            channels = 2 if values.shape[0] == values.shape[1] != values.shape[2] else 0
            return values.movedim(channels, 2) @ slopes.movedim(channels, 2).mean((0, 1))
        side = math.isqrt(len(values))  # class and register tokens come first
        weights = slopes[-(side**2) :].mean(0)
        # Where only the class token is read, patches are scored as if each were that token.
        return (values[-(side**2) :] @ (weights if weights.any() else slopes.sum(0))).view(side, side)

    def _layers_in_order(self) -> dict[str, nn.Module]:
        """Those with weights of their own, as they run."""
        unused = () if self._is_timm else ("pooler", "head.", "post_layernorm")
        weighted = ((name, module) for name, module in self.model.named_modules() if list(module.parameters(False)))
        named = {module: name for name, module in weighted if name and not name.startswith(unused)}
        order: dict[str, nn.Module] = {}
        with ExitStack() as hooks:
            for module in named:
                hooks.enter_context(module.register_forward_hook(lambda m, *_: order.update({named[m]: m})))
            self(self._blank.to(self.mean.device))
        above = self._unread_weights() if self._reads_middle else set()
        return {name: layer for name, layer in order.items() if above.isdisjoint(layer.parameters(False))}

    @torch.enable_grad()
    def _unread_weights(self) -> set[nn.Parameter]:
        weights = list(self.requires_grad_().parameters())
        slopes = torch.autograd.grad(self(self._blank.to(self.mean.device)).sum(), weights, allow_unused=True)
        self.requires_grad_(False)
        return {weight for weight, slope in zip(weights, slopes, strict=True) if slope is None}

    def tune_last(self, count: int) -> None:
        for layer in itertools.islice(reversed(self._layers_in_order().values()), count):
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_()

    def add_lora(self, rank: int) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        import_bitsandbytes_offline()
        layers = [
            name
            for name, layer in self._layers_in_order().items()
            if isinstance(layer, nn.Linear) or (type(layer) is nn.Conv2d and layer.groups == 1)
        ]
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=layers), self.model)


def _timm_model(name: str, size: int, classes: int, pretrained: bool) -> tuple[nn.Module, tuple[Any, Any]]:
    import timm

    head = {} if classes and pretrained else {"num_classes": classes}
    model: Any = timm.create_model(name, pretrained=pretrained, **head)  # type: ignore[arg-type]
    if hasattr(model, "set_input_size"):
        model.set_input_size(img_size=(size, size))
    return model, (model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


def _transformers_model(name: str) -> tuple[nn.Module, tuple[Any, Any]]:
    from transformers import AutoImageProcessor, AutoModel

    source = str(Path(name).expanduser())
    model, processor = (
        AutoModel.from_pretrained(source, trust_remote_code=False, dtype=torch.float32),
        AutoImageProcessor.from_pretrained(source, trust_remote_code=False),
    )
    return getattr(model, "vision_model", model), (processor.image_mean, processor.image_std)


def load_weights(model: nn.Module, path: Path, remedy: str) -> None:
    """From safetensors or a torch file of plain tensors. No code in the file is ever run."""
    try:
        stored: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        model.load_state_dict({k.removeprefix("module."): v for k, v in stored.get("state_dict", stored).items()})
    except (OSError, RuntimeError, SafetensorError, UnpicklingError, EOFError, AttributeError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path} does not hold this model's weights as plain tensors ({reason}). {remedy}") from error
