"""Time and accuracy on a labelled set, with each tool's own recipe. That is what a user waits for."""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from speed.tools import measured, obstacle

_GLOBAL_BATCHES = {"swift": 16, "llamafactory": 8}  # their defaults, here in passes of 8 with no checkpointing


def _job(arguments: argparse.Namespace, words: list[str], folder: Path) -> Any:
    """The peers learn from the validation rows too, since they choose nothing with them."""
    import torch

    from sonofit import api
    from sonofit.config.checking import job_settings
    from sonofit.config.command import Command
    from sonofit.methods.vlm.inputs.reader import InputReader
    from speed.job import Job

    device, model = "cuda" if torch.cuda.is_available() else "cpu", job_settings(Command.of("train", words)).model
    reader, data = (
        InputReader(model, folder / "trial", torch.device(device)),
        api.datamodule(*arguments.default_recipes),
    )
    data.setup("fit")

    def rows(samples: list[Any]) -> list[dict[str, str]]:
        return [{"id": s.id, "image": str(s.media[0].path), "prompt": s.prompt, "answer": s.answer} for s in samples]

    return Job(
        folder=str(folder),
        model=model.id,
        processor=str(folder / "processor"),
        image_tokens=reader.encoder.image_tokens,
        train=rows([*data.split.train, *data.split.validation]),
        test=rows(data.split.test),
        epochs=0,
        global_batch=0,
        peer_batch=8,
        device=device,
        quantization=None,
        compile="auto",
        dtype_name=arguments.dtype,
        own_recipe=True,
    ).as_read_by(reader)


def compare_default_recipes(arguments: argparse.Namespace, folder: Path) -> tuple[dict[str, Any], bool]:
    """Each clock runs from the start of the process to its end. sonofit's also has its baselines and its report."""
    from sonofit import api

    words = [*arguments.default_recipes, f"model.dtype={arguments.dtype}"]
    words += [f"model={arguments.model}"] if arguments.model else []
    job, found, all_ran = _job(arguments, words, folder), {}, True
    for tool in (tool for tool in arguments.tools if tool in ("sonofit", *_GLOBAL_BATCHES)):
        if reason := obstacle(tool, arguments.python[tool], job):
            print(f"Not timed: {tool}, since {reason}.")
            continue
        began, place = time.perf_counter(), f"run_dir={folder / tool}"
        if tool == "sonofit":
            command = [sys.executable, "-m", "sonofit.train", *words, place]
            subprocess.run(command, env=os.environ | {"SONOFIT_CACHE": str(folder / "cache")}, check=True)
            seconds, metrics, system = time.perf_counter() - began, api.Run(folder / tool).metrics, "fine_tuned"
        elif result := measured(tool, arguments.python[tool], replace(job, global_batch=_GLOBAL_BATCHES[tool])):
            seconds, replies = time.perf_counter() - began, folder / f"{tool}.jsonl"
            lines = ({"id": row["id"], "response": text} for row, text in zip(job.test, result["replies"], strict=True))
            replies.write_text("".join(json.dumps(line) + "\n" for line in lines))
            metrics, system = api.score(*arguments.default_recipes, f"predictions={replies}", place).metrics, "scored"
        else:
            all_ran = False
            continue
        metric = metrics["protocol"]["primary_metric"]
        found[tool] = {"minutes": seconds / 60, metric: (own := metrics["systems"][system][metric])}
        interval = f"[{own['low']:.3f}, {own['high']:.3f}], n = {own['n']}"
        print(f"{tool}: {seconds / 60:.1f} minutes, {metric} {own['value']:.3f} {interval}.", flush=True)
    return found, all_ran
