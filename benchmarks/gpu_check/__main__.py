"""Checks sonofit on this machine's GPU, with random weights and simulated scans. Each part stops within 10 minutes."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

PARTS = {
    "paths": "the fast path against the plain one, for each Qwen family",
    "train": "a whole job with the default recipe, then predict and export",
    "kinds": "a short job for each other kind of task, recipe and model",
    "resume": "a stopped job against an unbroken one",
    "devices": "two GPUs against one, with DDP and FSDP, where there are two",
    "memory": "the memory estimate against the real peak, and going on when memory runs out",
    "compile": "compiled training against uncompiled",
    "qlora": "a 7B model in 4 bits, within 16 GiB",
    "benchmark": "speed on a 3B model, against transformers with peft",
}
_SECONDS = 570


def _arguments() -> argparse.Namespace:
    listed = "\n".join(f"  {name:10} {meaning}" for name, meaning in PARTS.items())
    parser = argparse.ArgumentParser(
        "scripts/gpu_check", description=f"{__doc__}\n\n{listed}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS), metavar="PART")
    parser.add_argument("--json", type=Path, default=Path("gpu_check.json"), help="its other parts are kept")
    parser.add_argument("--rehearse", action="store_true", help="at tiny size, which a CPU can do")
    arguments = parser.parse_args()
    if arguments.json.is_dir() or not arguments.json.parent.is_dir():
        parser.error("--json must name a file in a folder that exists")
    return arguments


def _earlier_results(path: Path) -> dict[str, Any]:
    with suppress(ValueError):
        results = json.loads(path.read_bytes()) if path.exists() else {}
        if isinstance(results, dict) and results.keys() <= PARTS.keys():
            return results
    sys.exit(f"{path} was not written by this check. Give another --json.")


def _sees_gpu() -> bool:
    """In another process, so that this one holds none of its memory."""
    asking = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", asking], check=False).returncode == 0


def _output_of(command: list[str], folder: str, variables: dict[str, str]) -> str:
    """Afterwards none of the processes that it started still holds the GPU."""
    log, ending = Path(folder, "output.txt"), ""
    with log.open("wb") as file:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=file, stderr=file, start_new_session=True)
        try:
            process.wait(_SECONDS)
        except subprocess.TimeoutExpired:
            ending = f"\nIt took more than {_SECONDS} s."
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return log.read_text(errors="replace") + ending


def _outcome(part: str, rehearse: bool) -> dict[str, Any]:
    """In a process of its own, so that each part starts with a free GPU and a crash ends only that part."""
    with tempfile.TemporaryDirectory(prefix="sonofit-gpu-check-") as scratch:
        result, began = Path(scratch, "result.json"), time.monotonic()
        command = [sys.executable, "-m", "gpu_check.parts", part, str(result), *["rehearse"] * rehearse]
        variables = os.environ | {"HF_HUB_OFFLINE": "1", "SONOFIT_CACHE": f"{scratch}/cache"}
        variables["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path if entry)
        output = _output_of(command, scratch, variables)
        found = json.loads(result.read_text()) if result.exists() else {"passed": False}
        found |= {} if found["passed"] else {"output": output[-4000:]}
        return found | {"rehearsal": rehearse, "seconds": round(time.monotonic() - began)}


def main() -> None:
    arguments = _arguments()
    results = _earlier_results(arguments.json)
    if not (arguments.rehearse or _sees_gpu()):
        sys.exit("torch sees no GPU. With --rehearse, the checks run at tiny size on a CPU.")
    for number in (signal.SIGINT, signal.SIGTERM):  # so that the running part is ended too
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    for part in arguments.parts:
        results[part] = found = _outcome(part, arguments.rehearse)
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")
        verdict = f"{'passed' if found['passed'] else 'FAILED'} in {found['seconds']} s"
        print(f"{part}: {found.get('figures', {}).get('not_tried') or verdict}.", flush=True)
        print(
            *found.get("faults") or found.get("output", "").splitlines()[-1:],
            sep="\n",
            end="\n" * (not found["passed"]),
        )
    print(f"The details are in {arguments.json}.")
    sys.exit(not all(results[part]["passed"] for part in arguments.parts))


if __name__ == "__main__":
    main()
