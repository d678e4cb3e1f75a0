"""Combines a run's stored settings with those typed now."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from omegaconf import OmegaConf

from sonofit.components import as_literal
from sonofit.config.trust import admitted
from sonofit.errors import InputError
from sonofit.settings import Config, as_list
from sonofit.settings.data import PRESENTATION_KEYS, THRESHOLD_IS_THE_RUNS
from sonofit.settings.jobs import JOBS

if TYPE_CHECKING:
    from sonofit.runs.folder import RunFolder

# These change where and how fast a run goes on, but not what it learns.
_FREE_ON_RESUME = (
    "resume", "run_dir", "scheduled_as", "workers", "cache_dir", "cache_gb", "checkpoint_every", "logger", "judge",
    "report", "init", "callbacks", "plugins", "trust_run", "model.trust_remote_code",
    "data.clips", "data.root", "data.path", "data.test_path", "data.public",
    "model.id", "model.backbone", "model.dtype",  # the run itself checks what these turn out to be
    "model.cache", "model.compile", "model.eval_batch_size", "model.gradient_checkpointing",
    "trainer.accelerator", "trainer.max_time",
)  # fmt: skip
_OF_THE_TRAINER = "precision", "max_epochs", "max_steps"  # a baseline that is fitted again is fitted alike
_WORDING = (
    "data.prompt", "data.context", "data.anatomy", "data.structure", "data.quantity", "data.columns.prompt",
    "data.variables_in_prompt",
)  # fmt: skip
_LAYOUT = (
    "task", "patient_pattern", "literal_ids", "point", "prompt", "context", "fields", "measure", "value_unit",
    "classes",
)  # fmt: skip
_OF_A_COLUMN = {"box_format": "box", "spacing_unit": "spacing"}  # these do not go over to a column of another name


def with_stored(verb: str, config: Config, typed: Collection[str]) -> Config:
    """`config` is Hydra's result, and `typed` the keys and groups that the command line named."""
    if config.get("resume"):
        return _resumed(verb, config, typed)
    if config.get("run"):
        config = _with_decided_run(config)
    if verb in ("eval", "predict", "serve") and config["run"]:
        if "model" in typed and "model._target_" not in typed:
            raise InputError("Give run= or model=, not both. If the run's base model has moved, give model.id=.")
        run, groups = _open(config["run"]), ["model", "data"] if verb == "eval" else ["model"]
    elif config.get("init"):
        return _with_settings_of_init(config, typed)
    elif config.get("predictions") and (holder := _holding(config["predictions"])):
        run, groups = holder, ["data"]
    else:
        for folder in as_list(config.get("runs") or config.get("run")):  # their tasks may be a plugin's
            run = _open(folder)
            admitted({"plugins": run.config.get("plugins")}, config, run.path)
        return config
    stored = run.config
    if verb == "eval" and "run_dir" not in stored:
        raise InputError(f"{run.path} is an export, which cannot show what it was trained on. Test the run itself.")
    kept = {group: stored[group] for group in groups if group in config and group in stored and group not in typed}
    kept["plugins"] = list(dict.fromkeys([*stored.get("plugins", ()), *as_list(config["plugins"])]))
    if "data" in groups and "data" in stored:
        kept.setdefault("data", _carried_over(stored["data"], config["data"]))
        if verb == "score" and stored["data"].get("threshold"):  # the predictions were made with it
            kept["data"] = kept["data"] | {key: stored["data"][key] for key in ("threshold", "positive")}
    if "report" in config and "report" in stored:  # other data may lack the run's columns
        kept["report"] = {key: value for key, value in stored["report"].items() if key != "by" or "data" not in typed}
    if kept.get("model", {}).get("dtype") == "auto" and run.dtype == "float32":  # so that its answers stay the same
        kept["model"] = kept["model"] | {"dtype": "float32"}
    if "scoring" in config and "scoring" not in typed:
        kept["scoring"] = stored.get("scoring", config["scoring"])
    if "trainer" in config and "trainer" in stored:
        kept["trainer"] = {key: stored["trainer"][key] for key in _OF_THE_TRAINER if key in stored["trainer"]}
    combined = _retyped(_merged(config, admitted(kept, config, run.path)), config, [key for key in typed if "." in key])
    if verb == "eval" and "data.threshold" in typed and config["data"]["threshold"] != stored["data"]["threshold"]:
        raise InputError(THRESHOLD_IS_THE_RUNS)
    if verb == "eval" and config["decisions"] and "data" not in typed and "data.positive" not in typed:
        combined["data"] |= {k: v for k, v in _open(config["decisions"]).config["data"].items() if k == "positive"}
    return combined | {"ask_anew": True} if verb == "eval" and _is_reworded(combined, stored, typed) else combined


def _with_decided_run(config: Config) -> Config:
    """A folder in which `score` chose thresholds stands for the training run with those."""
    from sonofit.runs.decisions import decided_run

    trained = decided_run(folder := _open(config["run"]))
    return config | {"run": str(trained.path), "decisions": str(folder.path)} if trained else config


def _with_settings_of_init(config: Config, typed: Collection[str]) -> Config:
    """A run brings its model, and how scans were shown. An adapter from elsewhere only names its model."""
    from sonofit.runs.ancestry import run_holding, starting_point

    init = Path(config["init"]).expanduser().absolute()
    adapter, _ = starting_point(init)
    if run := run_holding(init):
        kept = {"data": {key: True for key in PRESENTATION_KEYS if run.config["data"][key]}}
        kept |= {} if "model" in typed else admitted({"model": run.config["model"] | {"shots": 0}}, config, run.path)
        return _retyped(_merged(config, kept), config, [key for key in typed if "." in key])
    try:
        base = json.loads((adapter / "adapter_config.json").read_bytes()).get("base_model_name_or_path")
    except ValueError as error:
        raise InputError(f"The adapter in {adapter} cannot be read ({error}). Copy it again.") from error
    if {"model", "model.id"}.isdisjoint(typed) and base != config["model"]["id"]:
        raise InputError(f"The adapter in {adapter} was made for {base or 'an unnamed model'}. Give that as model=.")
    return config


def _is_reworded(config: Config, stored: Config, typed: Collection[str]) -> bool:
    """Whoever types another question means to ask it. Beside a label_map, data.options only lists the data's labels."""
    now, then = (dict(_leaves(side["data"], "data.")) for side in (config, stored))
    keys = _WORDING if config["label_map"] else (*_WORDING, "data.options")
    differs = (as_list(now.get(key)) != as_list(then.get(key)) for key in keys if key in typed)
    return config["model"].get("kind") == "vlm" and any(differs)


def _carried_over(stored: Config, new: Config) -> Config:
    """What other data takes from a run: how it is shown and judged, and for one's own table how it is laid out."""
    shown = {key: stored[key] for key in PRESENTATION_KEYS}
    judged_by = shown | {key: stored.get(key) for key in ("metric", "balance", "tolerance")}
    if stored["name"] == new["name"] == "table":
        own = ("split", "id", "subgroups", "readers")
        columns = {key: value for key, value in stored["columns"].items() if key not in own}
        named = {key: as_list(value) for key, value in new.get("columns", {}).items()}
        kept = (key for key, of in _OF_A_COLUMN.items() if named.get(of, []) in ([], as_list(columns.get(of))))
        return judged_by | {key: stored[key] for key in (*_LAYOUT, *kept) if key in stored} | {"columns": columns}
    return judged_by if new.get("task") in (stored["task"], *stored["task"]) else shown


def _open(folder: str) -> "RunFolder":
    from sonofit.runs.folder import RunFolder  # late, since it loads the readers of scans

    return RunFolder.open(Path(folder).expanduser().absolute())


def _holding(predictions: str) -> "RunFolder | None":
    from sonofit.runs.folder import RunFolder

    return RunFolder.holding(Path(predictions).expanduser().absolute())


def _resumed(verb: str, config: Config, typed: Collection[str]) -> Config:
    run = _open(config["resume"])
    stored = admitted(run.config, config, run.path)
    if stored["verb"] != verb:
        raise InputError(f"{run.path} was made by `{stored['verb']}`, so `{verb}` cannot resume it.")
    # Defaults fill in the keys that are newer than the run.
    before = _merged(config, {key: value for key, value in stored.items() if key in config})
    unset = {key: None for key in config["trainer"] if key not in stored["trainer"]}
    before["trainer"] |= unset
    if before["model"].get("dtype") == "auto":
        before["model"]["dtype"] = run.dtype or "auto"
    free = [
        key for key in typed if key in _FREE_ON_RESUME or key.startswith(("logger.", "judge.", "report.", "callbacks."))
    ]
    after = _retyped(before, config, free)
    # A group that is named again stands for all its keys.
    asked = _retyped(before, config, [key for key in typed if key in config or "." in key])
    for key in asked["model"].keys() & {"revision", "image_tokens"}:  # the run has filled in what was left open
        asked["model"][key] = asked["model"][key] or before["model"].get(key)
    if "features" in before["model"] and "model.features" not in typed:  # its default is not what it once was
        asked["model"]["features"] = before["model"]["features"]
    old, new = (dict(_leaves(JOBS[verb](**side).model_dump(mode="json"))) for side in (before, asked))
    for key in (key for key in new if new[key] != old.get(key) and not key.startswith(_FREE_ON_RESUME)):
        raise InputError(
            f"A resumed run keeps its settings, but {key} was {old.get(key)} and is now {new[key]}. Leave it out."
        )
    if "run_dir" in typed and Path(config["run_dir"]).expanduser().resolve() != run.path.resolve():
        raise InputError("A resumed run goes on in its own folder. Leave run_dir out.")
    return after


def _merged(base: Config, *changes: Config) -> Config:
    """Data of another format has other keys, and so has a model of another kind."""
    for group, changed in (entry for change in changes for entry in change.items()):
        if isinstance(changed, dict) and isinstance(before := base.get(group), dict):
            is_other = any(changed.get(tag, before.get(tag)) != before.get(tag) for tag in ("format", "kind"))
            base = base | {group: {}} if is_other else base
    return cast(Config, OmegaConf.to_container(OmegaConf.merge(*map(as_literal, (base, *changes))), resolve=True))


def _part(config: Any, path: Sequence[str]) -> Any:
    """The config with nothing but this key."""
    if not path or not isinstance(config, dict):
        return config
    return {path[0]: _part(config.get(path[0]), path[1:])}


def _retyped(base: Config, config: Config, keys: Collection[str]) -> Config:
    return _merged(base, *(_part(config, key.split(".")) for key in keys))


def _leaves(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
