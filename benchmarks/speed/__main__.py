"""Times LoRA training and evaluation in sonofit and its peers, on the same work."""

import argparse
import json
import platform
import shutil
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from sonofit.errors import InputError
from speed.tools import TOOLS, measured, obstacle


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError("it must be a whole number above 0")
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add(
        "--model", help="a hub id or folder; or random weights: smolvlm2_256m, qwen2_5_vl_3b, qwen2_5_vl_7b, qwen_trial"
    )
    add("--scans", type=Path, help="a folder of real images, in place of simulated ones")
    add("--samples", type=_positive, help="training samples: by default 32 on a CPU and 512 on a GPU")
    add("--epochs", type=_positive, default=5)
    add("--rounds", type=_positive, default=3, help="how often each tool does the whole job; they take turns")
    add("--dtype", choices=["auto", "float32", "bfloat16"], default="auto", help="of every tool; auto as in sonofit")
    add("--image-tokens", type=_positive, help="the most for one image")
    add("--peer-batch", type=_positive, help="the samples in one pass of a peer; lower it if they run out of memory")
    add("--quantization", choices=["nf4", "int8"], help="measures sonofit alone")
    add("--compile", choices=["auto", "true", "false"], default="auto", help="sonofit's model.compile")
    add("--tools", nargs="+", choices=list(TOOLS), default=list(TOOLS))
    add("--python", action="append", default=[], metavar="TOOL=PATH", help="a peer's own interpreter")
    add(
        "--default-recipes",
        nargs="+",
        metavar="KEY=VALUE",
        help="the data words of a labelled set of images: time and accuracy, with each tool's own recipe",
    )
    add("--json", type=Path, help="also write the figures here")
    arguments = parser.parse_args()
    if arguments.epochs < 2:
        parser.error("--epochs must be 2 or more, so that there are later epochs")
    for tool, _, python in (entry.partition("=") for entry in arguments.python):
        if tool not in TOOLS or not shutil.which(python):
            parser.error(f"--python takes TOOL=PATH: one of {', '.join(TOOLS)}, and an interpreter that exists")
    if arguments.scans and not arguments.scans.is_dir():
        parser.error(f"--scans: {arguments.scans} is not a folder")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        parser.error("--json must name a file in a folder that exists")
    arguments.python = defaultdict(lambda: sys.executable, (entry.split("=", 1) for entry in arguments.python))
    return arguments


def _peer_batch_within(free_gib: float) -> int:
    """Without checkpointing, a 3B model takes about 8 GiB, and as much again for each padded sample."""
    return next((batch for batch in (8, 4, 2) if 8 * (1 + batch) < free_gib), 1)


def _job(arguments: argparse.Namespace, folder: Path) -> Any:
    import torch

    from sonofit.methods.vlm.inputs.reader import InputReader
    from speed import workload
    from speed.job import Job
    from speed.shapes import SHAPES
    from speed.with_sonofit import samples_of, settings_for

    on_gpu = torch.cuda.is_available()
    arguments.model = arguments.model or ("qwen2_5_vl_3b" if on_gpu else "smolvlm2_256m")
    shape, batch = SHAPES.get(arguments.model), 16 if on_gpu else 4
    count = arguments.samples or (512 if on_gpu else 32)
    if count % batch or batch % (arguments.peer_batch or 1):
        raise SystemExit(
            f"The global batch is {batch}. --samples must be a multiple of it, and --peer-batch a divisor."
        )
    total = count + count // 2
    scans = workload.real_scans(arguments.scans, total) if arguments.scans else workload.simulated_scans(folder, total)
    rows = workload.samples(scans, shape)
    job = Job(
        folder=str(folder),
        model=str(folder / "model") if shape else arguments.model,
        processor=str(folder / "processor"),
        image_tokens=arguments.image_tokens or (shape.image_tokens if shape else 640 if on_gpu else 16),
        train=rows[:count],
        test=rows[count:],
        epochs=arguments.epochs,
        global_batch=batch,
        peer_batch=arguments.peer_batch or (_peer_batch_within(torch.cuda.mem_get_info()[0] / 2**30) if on_gpu else 4),
        device="cuda" if on_gpu else "cpu",
        quantization=arguments.quantization,
        compile=arguments.compile,
        dtype_name=arguments.dtype,
    )
    if shape:
        shape.save(Path(job.model), job.device, torch.bfloat16 if on_gpu else torch.float32)
    reader = InputReader(settings_for(job).model, folder / "trial", torch.device(job.device))
    lengths = [reader.prompt_length(s) + reader.target_length(s) for s in samples_of(rows[: 2 * batch], folder)]
    job = replace(job, mean_tokens=sum(lengths) / len(lengths)).as_read_by(reader)
    machine = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads of {platform.machine()}"
    print(
        f"{arguments.model}{' (RANDOM weights)' if shape else ''} on {machine}, torch {torch.__version__}: {count} "
        f"{'real' if arguments.scans else 'SYNTHETIC'} scans for {job.epochs} epochs, in batches of {batch}, "
        f"in {job.dtype_name}."
    )
    return job


def _same_work(arguments: argparse.Namespace, folder: Path) -> tuple[dict[str, Any], bool]:
    from speed.figures import as_text, figures

    job, rounds = _job(arguments, folder), dict[str, list[Any]]()
    for tool in arguments.tools:
        if reason := obstacle(tool, arguments.python[tool], job):
            print(f"Not timed: {tool}, since {reason}.")
        else:
            rounds[tool] = []
    for number in range(arguments.rounds):
        for tool in list(rounds)[:: -1 if number % 2 else 1]:  # there and back, so that a drift falls on all alike
            if all(rounds[tool]):
                rounds[tool].append(measured(tool, arguments.python[tool], job))
    found = figures({tool: own for tool, own in rounds.items() if all(own)}, len(job.train))
    print(as_text(found))
    return found, all(map(all, rounds.values()))


def main() -> None:
    arguments = _arguments()
    from speed.default_recipes import compare_default_recipes

    with tempfile.TemporaryDirectory(prefix="sonofit-benchmark-") as scratch:
        compare = compare_default_recipes if arguments.default_recipes else _same_work
        try:
            found, all_ran = compare(arguments, Path(scratch))
        except InputError as error:
            sys.exit(f"Error: {error}")
    if arguments.json:
        arguments.json.write_text(json.dumps(found, indent=2) + "\n")
    sys.exit(not all_ran)


if __name__ == "__main__":
    main()
