"""Fetches and loads base models. What changes between transformers releases is kept here and in towers.py."""

import contextlib
import inspect
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from yaml import YAMLError

from sonofit.errors import InputError, first_line
from sonofit.libraries import import_bitsandbytes_offline
from sonofit.settings.models import ModelSettings
from sonofit.storage import digest

_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".py")


@dataclass(frozen=True)
class BaseModel:
    """Which weights a run starts from."""

    id: str
    revision: str  # a hub commit, or a digest of a local folder's files

    @property
    def is_local(self) -> bool:
        return self.revision.startswith("local-")

    @property
    def tuned_with(self) -> dict[str, int] | None:
        """The `image_tokens` and `frames` of its training, if it is a merged model that `export` wrote."""
        with contextlib.suppress(OSError, ValueError, KeyError):
            record = json.loads(Path(self.id, "sonofit.json").read_text(encoding="utf-8"))
            return record["preprocessing"] if record["merged_into"] else None
        return None

    def __str__(self) -> str:
        return f"{self.id}@{self.revision[:18]}"


@contextlib.contextmanager
def _explained(model_id: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, ImportError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{model_id} brings its own Python code. If you trust its authors, say so each time, with "
                "model.trust_remote_code=true (for export, trust_remote_code=true)."
            ) from error
        raise InputError(
            f"The model {model_id} cannot be loaded: {first_line(error)}\n"
            "  Check the id or folder. A gated model needs `hf auth login`; with no network, pass a downloaded folder."
        ) from error


def revision_of(model_id: str, revision: str | None) -> BaseModel:
    from transformers.utils import cached_file

    folder = Path(model_id).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise InputError(f"The model folder {folder} has no config.json. For a finished run, use run=<its folder>.")
        base = BaseModel(str(folder.absolute()), f"local-{_folder_digest(folder)}")
        if revision not in (None, base.revision):
            raise InputError(f"The weights in {folder} are not those of model.revision={revision}.")
        return base
    if folder.is_absolute() or model_id.startswith("."):
        raise InputError(f"The model folder {folder} does not exist. Pass model.id=<where it is now>.")
    with _explained(model_id):
        config_file = cached_file(model_id, "config.json", revision=revision)
    return BaseModel(model_id, Path(config_file).parent.name)


def fetch_model(model_id: str, revision: str | None) -> BaseModel:
    """Put all that loading it will need into the hub's cache."""
    from huggingface_hub import list_repo_files, snapshot_download

    base = revision_of(model_id, revision)
    if base.is_local:
        return base
    try:
        files = [name for name in list_repo_files(model_id, revision=base.revision) if name.endswith(_MODEL_FILES)]
        spare = (".bin",) if any(name.endswith(".safetensors") for name in files) else ()
        wanted = [n for n in files if not n.endswith(spare) and ("/" not in n or n.endswith(".jinja"))]
        snapshot_download(model_id, revision=base.revision, allow_patterns=wanted)
    except Exception as error:  # the hub's client raises those of several HTTP libraries, by release
        raise InputError(f"{model_id} cannot be downloaded ({first_line(error)}). Run the command again.") from error
    return base


def licence_of(base: BaseModel) -> str | None:
    """As the model's card states it, if that is at hand."""
    from huggingface_hub import metadata_load
    from transformers.utils import cached_file

    with contextlib.suppress(OSError, ValueError, YAMLError):
        card = metadata_load(cached_file(base.id, "README.md", revision=None if base.is_local else base.revision)) or {}
        return str(card.get("license_name") or card.get("license") or "") or None
    return None


def _folder_digest(folder: Path) -> str:
    """Reads a thousand slices of each weights file: enough to tell any two checkpoints apart, and quick."""
    parts: list[Any] = []
    for path in sorted(path for path in folder.iterdir() if path.suffix in _MODEL_FILES):
        size = path.stat().st_size
        with path.open("rb") as file:
            parts += [path.name, size]
            for offset in range(0, size, max(size // 1000, 2**14)):
                file.seek(offset)
                parts.append(file.read(2**14))
    return digest(*parts)


def _options(base: BaseModel, settings: ModelSettings) -> dict[str, Any]:
    return {"revision": None if base.is_local else base.revision, "trust_remote_code": settings.trust_remote_code}


def load_processor(base: BaseModel, settings: ModelSettings) -> tuple[Any, Any]:
    """The processor and the config, which are enough to check samples before any weights arrive."""
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoConfig, AutoProcessor

    with _explained(base.id):
        config = AutoConfig.from_pretrained(base.id, **_options(base, settings))
        known = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING or settings.trust_remote_code
        if not known or config.is_encoder_decoder:
            raise InputError(f"{base.id} is a {config.model_type} model, not an image-text chat model. Choose another.")
        processor = AutoProcessor.from_pretrained(base.id, **_options(base, settings))
    if not getattr(processor, "chat_template", None):
        raise InputError(f"{base.id} has no chat template. Choose its instruction-tuned version.")
    return processor, config


def load_weights(base: BaseModel, settings: ModelSettings, dtype: torch.dtype, **placement: Any) -> Any:
    from transformers import AutoModelForImageTextToText

    import_bitsandbytes_offline()
    with _explained(base.id):
        model, report = AutoModelForImageTextToText.from_pretrained(
            base.id, dtype=dtype, output_loading_info=True, **placement, **_options(base, settings)
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{base.id} lacks {len(missing)} weights, such as {missing[0]}. Download it again.")
    return model.requires_grad_(False)


def skeleton(config: Any, settings: ModelSettings) -> Any:
    """The model's modules, with no weights."""
    from transformers import AutoModelForImageTextToText

    with torch.device("meta"):
        return AutoModelForImageTextToText.from_config(config, trust_remote_code=settings.trust_remote_code)


def attention_state(model: Any, output: Any) -> tuple[str, Any]:
    """The keys and values that a pass left, and the keyword under which the next pass takes them."""
    keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    return keyword, output["cache" if "cache" in output else "past_key_values"]


def visual_token_ids(config: Any) -> set[int | None]:
    """Those that stand for a part of an image or a clip."""
    return {getattr(config, f"{kind}_token_id", None) for kind in ("image", "video")}


def forget_positions(model: Any) -> None:
    """Qwen-VL keeps the position offset of its last image prompt, and would apply it after a prompt of text alone."""
    if hasattr(model.base_model, "rope_deltas"):
        model.base_model.rope_deltas = None
