"""Runs each tool in a process of its own, which may belong to another environment."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

TOOLS = {  # the module that runs each, its arguments, and the package that it needs
    "sonofit": ("with_sonofit", [], "sonofit"),
    "stock": ("with_stock", [], "peft"),
    "stock_flash": ("with_stock", ["flash"], "peft"),
    "trl": ("with_trl", [], "trl"),
    "swift": ("with_swift", [], "swift"),
    "llamafactory": ("with_llamafactory", [], "llamafactory"),
    "unsloth": ("with_unsloth", [], "unsloth"),
}

# What sonofit's commands ask of glibc, for every tool.
_KEPT_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def obstacle(tool: str, python: str, job: Any) -> str | None:
    if job.quantization and tool != "sonofit":
        return "--quantization measures sonofit alone"
    if tool in ("stock_flash", "unsloth") and job.device != "cuda":
        return "it needs a GPU"
    if tool == "stock_flash" and job.dtype_name != "bfloat16":
        return "it needs bfloat16"
    if tool == "stock_flash" and not job.family.startswith("qwen"):
        return "it is set up for Qwen-VL only"
    if tool in ("swift", "llamafactory") and not job.family.startswith(("qwen", "smolvlm")):
        return "it is set up for Qwen-VL and SmolVLM2 only"
    lookup = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec('{TOOLS[tool][2]}'))"
    return "it is not installed" if subprocess.run([python, "-c", lookup], check=False).returncode else None


def measured(tool: str, python: str, job: Any) -> dict[str, Any] | None:
    """Each time with empty caches."""
    print(f"Timing {tool}.", file=sys.stderr, flush=True)
    module, more, _ = TOOLS[tool]
    with tempfile.TemporaryDirectory(dir=job.folder) as folder:
        task, result = Path(folder, "job.json"), Path(folder, "result.json")
        task.write_text(json.dumps(asdict(job) | {"folder": folder}))
        one_gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
        cold = {
            name: f"{folder}/{name}" for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "HF_DATASETS_CACHE")
        }
        command = [python, "-m", f"speed.{module}", str(task), str(result), *more]
        variables = {**_KEPT_MEMORY, **os.environ, **one_gpu, **cold}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        if done.returncode:
            print(f"{tool} FAILED:\n{done.stderr[-3000:]}", file=sys.stderr)
            return None
        return json.loads(result.read_text())
