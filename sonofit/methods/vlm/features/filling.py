"""Fills the feature cache: each new sample is read once, and each new piece goes through the tower once."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from sonofit.answers import Sample
from sonofit.console import progress
from sonofit.methods.vlm.features.cache import FeatureCache
from sonofit.methods.vlm.features.towers import Piece, Seen
from sonofit.ranks import Ranks
from sonofit.threads import THREADS, map_ahead

_View = tuple[Sample, int]
_Work = Sequence[Sequence[_View]]  # the views of a group show the same pictures, so one process takes them all


def fill_cache(cache: FeatureCache, model: Any, views: Sequence[_View], ranks: Ranks, batch_values: int) -> None:
    """`batch_values` bounds the pixel values in one pass of the tower."""
    _run_tower(cache, model, ranks.share(ranks.on_first(lambda: _missing(cache, views))), batch_values)
    ranks.gather(None)
    if ranks.nodes > 1:  # each may have a cache of its own
        work = ranks.gather(_missing(cache, views) if ranks.local_rank == 0 else [])[ranks.rank - ranks.local_rank]
        _run_tower(cache, model, work[ranks.local_rank :: ranks.per_node], batch_values)
        ranks.gather(None)


def _missing(cache: FeatureCache, views: Sequence[_View]) -> _Work:
    groups: dict[str, dict[str, _View]] = defaultdict(dict)
    held = progress("Checking the cache", map_ahead(lambda view: cache.holds(*view), views), total=len(views))
    for is_held, view in zip(held, views, strict=True):
        if not is_held:
            groups[cache.encoder.pictures_key(*view)][cache.encoder.key(*view)] = view
    return [list(group.values()) for group in groups.values()]


@torch.no_grad()
def _run_tower(cache: FeatureCache, model: Any, work: _Work, values: int) -> None:
    # A GPU would wait for files. On a CPU, further threads only get in the tower's way.
    threads = THREADS if model.device.type == "cuda" else 0
    views = [view for group in work for view in group]

    def new_pieces() -> Iterator[tuple[str, Piece]]:
        claimed = set[str]()
        read = map_ahead(lambda view: list(cache.pieces(*view)), views, threads)
        for pieces in progress("Running the vision tower", read, total=len(views)):
            for name, piece in pieces:
                if name not in claimed and not cache.has_features(name):
                    claimed.add(name)
                    yield name, piece

    def computed() -> Iterator[tuple[str, Seen]]:
        for batch in _batched(new_pieces(), values):
            for name, seen in zip(batch, cache.tower.run(model, list(batch.values())), strict=True):
                yield name, Seen(seen.features.cpu(), seen.depths.cpu())

    deque(map_ahead(lambda entry: cache.store(*entry), computed(), threads), maxlen=0)


def _batched(pieces: Iterable[tuple[str, Piece]], most_values: int) -> Iterator[dict[str, Piece]]:
    batch: dict[str, Piece] = {}
    for name, piece in pieces:
        is_full = sum(other.pixels.numel() for other in (*batch.values(), piece)) > most_values
        if batch and (is_full or next(iter(batch.values())).pixels.shape[1:] != piece.pixels.shape[1:]):
            yield batch
            batch = {}
        batch[name] = piece
    if batch:
        yield batch
