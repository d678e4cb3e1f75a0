"""Each part gives its figures, and adds a sentence to `faults` for each that is not as it should be."""

import gc
import json
import logging
import subprocess
import sys
import traceback
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from cohorts import save_tiny_backbone
from commands import job, small
from lightning import Callback
from references import loss_and_gradients
from safetensors.torch import load_file
from scans import mixed_samples
from speed.shapes import SHAPES
from tiny_models import save_tiny_model

from sonofit import api
from sonofit.console import log
from sonofit.methods.vlm.backbone import Backbone
from sonofit.methods.vlm.fast.attention import has_varlen
from sonofit.methods.vlm.inputs.reader import InputReader
from sonofit.ranks import Ranks

Figures = dict[str, Any]
IS_REHEARSAL = "rehearse" in sys.argv
DEVICE = torch.device("cpu" if IS_REHEARSAL else "cuda:0")
COMMON = ["trainer.devices=1", f"trainer.accelerator={DEVICE.type}", "report.cases=2", "report.formats=[]"]
COMMON += [f"data.phantom.patients={24 if IS_REHEARSAL else 120}"]
faults: list[str] = []


class Fallbacks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(text := record.getMessage(), file=sys.stderr)
        if text.startswith(("Not using", "The report has no", "The guided connector takes")):
            faults.append(text)


def tiny(family: str = "qwen3_vl", wide: bool = False) -> list[str]:
    if not (folder := Path(family).absolute()).exists():
        folder.mkdir()
        save_tiny_model(family, folder, wide)
    return small(folder)


def paths() -> Figures:
    gaps = {}
    for family in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5"):
        found = []
        for is_fast in (True, False):
            settings = job("train", *tiny(family), f"model.fast={is_fast}", "model.dtype=bfloat16")
            vlm = Backbone(InputReader(settings.model, settings.cache, DEVICE), Ranks(device=DEVICE))
            vlm.kernel = "varlen" if vlm.kernel and has_varlen(DEVICE, vlm.model.dtype) else vlm.kernel
            likelihoods, *gradients = loss_and_gradients(vlm, mixed_samples())
            found.append((likelihoods.float(), torch.cat([each.flatten() for each in gradients])))
        loss, gradient = (((fast - plain).norm() / plain.norm()).item() for fast, plain in zip(*found, strict=True))
        gaps[family] = {"loss": loss, "gradient": gradient}
        if not (loss < 0.05 and gradient < 0.2):
            faults.append(f"{family}: the fast path is off by {loss:.1%} in loss and {gradient:.1%} in gradient.")
    return gaps


def train() -> Figures:
    run = api.train(*tiny(wide=True), *COMMON, "trainer.max_steps=4" if IS_REHEARSAL else "workers=2", "run_dir=run")
    [record] = api.load("run", f"trainer.accelerator={DEVICE.type}").predict(next(Path("cache").rglob("00000.png")))
    api.export("run=run", "output=merged", "merge=true")
    figures = {name: own["auroc"]["value"] for name, own in run.metrics["systems"].items()}
    if not IS_REHEARSAL and figures["fine_tuned"] < figures["deep_probe"] - 0.1:
        faults.append("The tuned model is well behind the deep probe.")
    return {"auroc": figures, "probabilities": record["probabilities"]}


def kinds() -> Figures:
    """Each has to get to its end. The figures are the systems that it scored."""
    save_tiny_backbone("transformers", Path("backbone"))
    vlm, clips = tiny(wide=True), ["model.backbone=backbone", "model.image_size=32"]
    jobs = {
        "form": [*vlm, "data.task=fields"],
        "number": [*vlm, "data.task=cve"],
        "outline": [*vlm, "data.task=[seg,box]"],
        "guided": [*vlm, "recipe=guided"],
        "int8": [*vlm, "model.quantization=int8"],
        "full": [*vlm, "recipe=full", "trainer.precision=bf16-mixed"],
        "video": ["model=video", *clips, "model.tuning=partial", "trainer.precision=16-mixed"],
    }
    systems = {}
    for name, words in jobs.items():
        try:
            run = api.train(*words, *COMMON, "data.phantom.patients=24", "trainer.max_steps=2", f"run_dir={name}")
            systems[name] = list(run.metrics["systems"])
        except Exception as error:  # the other kinds are still worth trying
            traceback.print_exc()
            faults.append(f"{name}: {error}")
    return systems


class Stop(Callback):
    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step == 3:
            raise InterruptedError


def resume() -> Figures:
    words = [*tiny(), *COMMON, "recipe=textbook", "trainer.max_steps=6", "checkpoint_every=2"]
    api.train(*words, "run_dir=whole")
    with suppress(InterruptedError):
        api.train(*words, "run_dir=broken", callbacks=[Stop()])
    if Path("broken/metrics.json").exists():
        faults.append("The job did not stop.")
    api.train("resume=broken")
    return _same_training("whole", "broken")


def compile() -> Figures:
    words = [*tiny(), *COMMON, "recipe=textbook", "trainer.max_steps=6"]
    torch._dynamo.config.error_on_recompile = not IS_REHEARSAL
    for switch in ("true", "false"):
        api.train(*words, f"model.compile={switch}", f"run_dir={switch}")
    return _same_training("true", "false")


def devices() -> Figures:
    if not IS_REHEARSAL and torch.cuda.device_count() < 2:
        return {"not_tried": "not tried, since there is one GPU"}
    words = [*tiny(), *COMMON, "recipe=textbook", "trainer.max_steps=6"]
    api.train(*words, "run_dir=one")
    gaps = {}
    for strategy in ("ddp", "fsdp"):
        two = ["trainer.devices=2", f"trainer.strategy={strategy}", f"run_dir={strategy}"]
        subprocess.run([sys.executable, "-m", "sonofit.train", *words, *two], check=True)
        gaps[strategy] = _same_training(strategy, "one")["gap"]
    return gaps


def _same_training(first: str, second: str) -> Figures:
    """By the side of the adapter that starts at zero."""
    ours, theirs = (
        torch.cat(
            [t.flatten() for name, t in load_file(f"{run}/adapter/adapter_model.safetensors").items() if "_B" in name]
        )
        for run in (first, second)
    )
    if not (gap := ((ours - theirs).norm() / theirs.norm()).item()) < (1e-2 if IS_REHEARSAL else 0.3):
        faults.append(f"The adapters differ by {gap:.1%}.")
    return {"gap": gap}


class Peak(Callback):
    """Of the first steps. It ends the job, since nothing later is of interest."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self.needs, self.before = module.backbone.memory_needs, torch.cuda.memory_allocated()
        self.checkpointed = sum("forward" in vars(block) for block in module.model.get_decoder().layers)
        if not IS_REHEARSAL:
            torch.cuda.reset_peak_memory_stats()

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step == 3:
            self.peak = 0 if IS_REHEARSAL else torch.cuda.max_memory_allocated() - self.before
            raise InterruptedError


class Squeeze(Callback):
    """Takes half of the memory that the plan counts on, as another user's job might, and ends after a step."""

    def __init__(self, room: int) -> None:
        self.room, self.pieces = room, 1

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if module.pieces == 1 and not IS_REHEARSAL:
            torch.cuda.empty_cache()
            limit = torch.cuda.memory_reserved() + self.room // 2
            torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if trainer.global_step == 1:
            self.pieces = module.pieces
            raise InterruptedError


def memory() -> Figures:
    model = tiny() if IS_REHEARSAL else ["model=shape", "model.image_tokens=640", "model.max_new_tokens=4"]
    if not IS_REHEARSAL:
        SHAPES["qwen2_5_vl_3b"].save(Path("shape"), "cuda", torch.bfloat16)
    words = [*model, *COMMON, "recipe=textbook", "recipe.global_batch=32", "trainer.max_steps=4", "data.limit=32"]
    with suppress(InterruptedError):
        api.train(*words, callbacks=[watch := Peak()])
    estimate = watch.needs.peak(watch.checkpointed)
    if not IS_REHEARSAL and not watch.peak <= estimate <= 1.15 * watch.peak:
        faults.append(f"The estimate is {estimate / watch.peak:.2f} times the real peak.")
    gc.collect()  # the first job's model
    with suppress(InterruptedError):
        api.train(*words, callbacks=[squeeze := Squeeze(watch.peak)])
    if not IS_REHEARSAL and squeeze.pieces == 1:
        faults.append("Memory did not run out, so going on in smaller passes was not tried.")
    return {
        "pieces_in_half_the_memory": squeeze.pieces,
        "estimate_gib": estimate / 2**30,
        "peak_gib": watch.peak / 2**30 or None,
        "checkpointed": watch.checkpointed,
    }


def _benchmark(*arguments: str) -> Figures:
    size = ["--model", "qwen_trial", "--samples", "4", "--epochs", "2", "--compile", "false"] * IS_REHEARSAL
    command = [sys.executable, "-m", "speed", *arguments, *size, "--rounds", "1", "--json", "speed.json"]
    done = subprocess.run(command, check=False)
    found = json.loads(Path("speed.json").read_text())
    if "sonofit" not in found["train"]:  # a peer that fails is only missing from the figures
        done.check_returncode()
    faults.extend(note for note in found["notes"]["sonofit"] if note.startswith("Not using"))
    return found


def qlora() -> Figures:
    words = "--model qwen2_5_vl_7b --quantization nf4 --tools sonofit --samples 64 --epochs 2"
    if (peak := (found := _benchmark(*words.split()))["peak_gib"]["sonofit"]) > 16:
        faults.append(f"QLoRA took {peak:.1f} GiB, not 16.")
    return found


def benchmark() -> Figures:
    """A speed is reported and never failed, since it depends on the card."""
    tools = ["sonofit"] if IS_REHEARSAL else ["sonofit", "stock_flash"]
    return _benchmark("--samples", "256", "--epochs", "3", "--compile", "true", "--tools", *tools)


if __name__ == "__main__":
    log.addHandler(Fallbacks())
    machine = {"device": "CPU" if IS_REHEARSAL else torch.cuda.get_device_name(), "cuda": torch.version.cuda}
    machine |= {name: version(name) for name in ("torch", "transformers", "peft", "lightning")}
    (result := Path(sys.argv[2])).write_text(json.dumps({"passed": False} | machine))  # in case it crashes
    figures = globals()[sys.argv[1]]()
    result.write_text(json.dumps({"passed": not faults, "faults": faults, "figures": figures} | machine))
