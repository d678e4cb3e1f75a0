"""Puts a relay into the tower, and measures how far what the connector gets is from what the regressions say."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from sonofit.answers import Sample
from sonofit.methods.vlm.adapters import Adapter
from sonofit.methods.vlm.relay.layers import TowerLayers
from sonofit.methods.vlm.relay.relayed import Relayed, Scenario
from sonofit.methods.vlm.relay.survey import Room
from sonofit.methods.vlm.relay.wiring import connector_reader, tower_factors


def put_into_tower(adapter: Adapter, layers: TowerLayers, room: Room, weights: Tensor) -> None:
    adapter.remove(adapter.added)
    adapter.add_solved(tower_factors(layers, room, weights))


def wired(adapter: Adapter, layers: TowerLayers, relayed: Relayed, scans: Sequence[Sample]) -> tuple[Tensor, float]:
    """Put the relay into the tower.

    It gives the input side of the connector's adapter, and how far what that reads from each of these scans is from
    the regression of the scan's own scenario.
    """
    expected, places = _expected(relayed, scans), relayed.places
    put_into_tower(adapter, layers, relayed.room, relayed.weights)

    tokens, reader = [_connector_input(layers, scan) for scan in scans], connector_reader(layers, relayed.room)
    read = torch.stack([own.mean(0).cpu() for own in tokens]) @ reader.T
    misses = zip(read[:, :-1] / read[:, -1:] - expected, scans, strict=True)
    error = torch.cat([miss[places[scan.task, scan.scenario]] for miss, scan in misses]).square().mean().sqrt().item()
    # At the size of the layer's own output, so that one learning rate suits every model.
    size = (torch.cat(tokens) @ layers.connector_weight.float().T).square().mean().sqrt().item()
    return layers.backbone.ranks.gather((reader * size / read[:, -1].mean(), error))[0]


def steady_shift(
    layers: TowerLayers, relayed: Relayed, scans: Mapping[Scenario, Sequence[Sample]]
) -> tuple[Tensor, float]:
    """What the wired tower adds to each reading on average, and the error that is then left for a new scan."""
    distinct = {scan.content_hash: scan for own in scans.values() for scan in own}
    means = torch.stack([_connector_input(layers, scan).mean(0).cpu() for scan in distinct.values()])
    read = means @ connector_reader(layers, relayed.room).T
    by_scan = dict(zip(distinct, read[:, :-1] / read[:, -1:] - _expected(relayed, [*distinct.values()]), strict=True))
    shifts, variances = [], []
    for key, place in relayed.places.items():
        misses = torch.stack([by_scan[scan.content_hash][place] for scan in scans[key]])
        shifts.append(misses.mean(0))
        count = len(misses)
        variances.append(misses.var(0, correction=min(count - 1, 1)) * (1 + 1 / count))  # the mean errs as well
    return layers.backbone.ranks.gather((torch.cat(shifts), torch.cat(variances).mean().sqrt().item()))[0]


def _expected(relayed: Relayed, scans: Sequence[Sample]) -> Tensor:
    return torch.stack([own.mean(0) for own in relayed.depths([(scan, 0) for scan in scans])]) @ relayed.weights.T


def _connector_input(layers: TowerLayers, scan: Sample) -> Tensor:
    backbone, matrix = layers.backbone, layers.backbone.family.connector_matrix
    watched = backbone.model.get_submodule(matrix[1] if matrix else layers.connector)
    return backbone.vision_inputs(scan, 0, [watched], outputs=matrix is not None)[0]
