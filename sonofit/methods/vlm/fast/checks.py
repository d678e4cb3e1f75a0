"""Start-up checks: a fast step is used only if it repeats the plain result here, on this device and these libraries."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from sonofit.console import log
from sonofit.errors import first_line
from sonofit.methods.memory import is_out_of_memory
from sonofit.ranks import Ranks

T = TypeVar("T")
# In bfloat16, two right paths gave SmolVLM2 losses up to 1% apart and gradients up to 12%. Others may round more.
_EXACT, _ROUNDED = (2e-3, 2e-3), (0.15, 0.4)


def first_that_agrees(
    candidates: Mapping[str, T],
    run: Callable[[T], Sequence[Tensor]],
    reference: Sequence[Tensor],
    is_exact: bool,
    ranks: Ranks,
) -> T | None:
    """The same on every process. `run` gives an output, and perhaps its gradient."""
    for name, candidate in candidates.items():
        fault = _fault(lambda: run(candidate), reference, _EXACT if is_exact else _ROUNDED)  # noqa: B023  (called at once)
        if not (faults := list(filter(None, ranks.gather(fault)))):
            return candidate
        log.warning(f"Not using {name}: in the start-up check it {faults[0]}. A slower path takes its place.")
    return None


def _fault(run: Callable[[], Sequence[Tensor]], reference: Sequence[Tensor], limits: Sequence[float]) -> str | None:
    try:
        results = run()
    except Exception as error:  # kernels and compilers fail in ways of their own
        if is_out_of_memory(error):
            raise
        return f"failed ({first_line(error)[:200]})"
    for ours, plain, limit in zip(results, reference, limits[: len(reference)], strict=True):
        gap = torch.dist(ours.float(), plain.float()) / plain.float().norm().clamp(min=1e-12)
        if not gap <= limit:
            return f"differed from the plain result by {gap:.1%}"
    return None
