"""The stage that reads the middle of the tower, and solves for the adapters that take that reading to the connector."""

from itertools import zip_longest

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from sonofit.answers.types.form import Form
from sonofit.console import log
from sonofit.errors import InputError, first_line, some
from sonofit.methods.simplified import simpler
from sonofit.methods.vlm.features.towers import feature_layer
from sonofit.methods.vlm.recipes.guided import GuidedConnector
from sonofit.methods.vlm.recipes.stage import Stage, Tuning
from sonofit.methods.vlm.relay.delivery import put_into_tower, steady_shift, wired
from sonofit.methods.vlm.relay.layers import TowerLayers
from sonofit.methods.vlm.relay.regressions import Obstacle, fitted_readings, rows_by_scenario, those_that_fit
from sonofit.methods.vlm.relay.relayed import Relayed
from sonofit.methods.vlm.relay.survey import Room, find_room
from sonofit.storage import atomic_path, digest

_NARROWEST_TOWER = 64
_WIDTH_FOR_A_READING = 8  # each takes two directions, so three quarters of them stay the tower's own
_FEWEST_CHECKED, _SCANS_FOR_A_SHIFT = 6, 24
_FINE_DELIVERY, _WORST_DELIVERY = 0.12, 0.25  # a reading's size is about 1
_FOUND_NOTHING = 0.98  # a regression's error, where a constant answer's is 1


class Relay(Stage):
    """Where there can be no relay, it does what `guided_connector` does, and the results say why."""

    def run(self, tuning: Tuning) -> None:
        try:
            tuning.relayed = _relayed(tuning)
        except Obstacle as obstacle:
            log.info(f"The guided connector takes the relay's place, since {obstacle}.")
            tuning.record["no_relay"] = str(obstacle)
            GuidedConnector().run(tuning)


def _relayed(tuning: Tuning) -> Relayed:
    backbone, adapter, balance = tuning.backbone, tuning.adapter, tuning.context.balance
    layers = _usable_layers(tuning)
    # Only a rehearsal can validate without those patients, so they join in where nothing else follows.
    learns_validation = [stage.get("kind") for stage in tuning.recipe.stages] == ["relay", "rehearsal"]
    learnt = [*tuning.train, *(tuning.validation if learns_validation else ())]
    view_count = tuning.recipe.stored_views(len(tuning.train))
    rows = rows_by_scenario(simpler(learnt, (Form,)), view_count)
    backbone.fill_cache(view for views in rows.values() for view in views)
    readings = those_that_fit(fitted_readings(rows, backbone.depths, balance), layers.width // _WIDTH_FOR_A_READING - 1)
    room = backbone.ranks.on_first(lambda: _room(tuning, layers, sum(own.width for own in readings.values())))

    in_turn = (view[0] for views in zip_longest(*(rows[key] for key in readings)) for view in views if view)
    checked = list(in_turn)[: max(_FEWEST_CHECKED, len(readings))]
    relayed = Relayed(room, readings, backbone.depths)
    reader, error = wired(adapter, layers, relayed, checked)
    if not error < _fine_delivery(relayed):  # much of it is often the same for every scan, and can be rehearsed
        samples = {key: [sample for sample, view in rows[key] if view == 0] for key in readings}
        spread_out = {key: own[:: -(-len(own) // _SCANS_FOR_A_SHIFT)] for key, own in samples.items()}
        shift, rest = steady_shift(layers, relayed, spread_out)
        if rest < _fine_delivery(relayed):
            relayed.shift, error = shift, rest
    is_refitted = False
    if not error < _fine_delivery(relayed):
        log.info("Making room for the readings has changed the tower, so they are fitted again to what it now is.")
        # With no reading in it: the blocks above would hear one, and with it each scan's own answer.
        put_into_tower(adapter, layers, room, torch.zeros_like(relayed.weights))
        depths = backbone.adapted_depths()
        refitted = Relayed(room, fitted_readings(rows, depths, balance, earlier=readings), depths)
        is_refitted = wired(adapter, layers, refitted, checked)[1] < error
        relayed = refitted if is_refitted else relayed
        reader, error = wired(adapter, layers, relayed, checked)
    if not error < _WORST_DELIVERY:
        adapter.remove(adapter.added)
        raise Obstacle(f"this tower delivered its readings with an error of {error:.2f}")
    adapter.add([layers.connector], len(reader), len(reader))
    adapter.set_input(layers.connector, reader)
    adapter.hold_input(layers.connector, output_lr=tuning.recipe.guided_lr)
    relayed.read([(sample, view) for sample in tuning.train for view in range(view_count)])

    log.info(f"The relay carries {len(reader) - 1} numbers, and delivers them to within {error:.3f}.")
    if blank := ["/".join(key) for key, reading in relayed.readings.items() if reading.error > _FOUND_NOTHING]:
        log.info(f"On patients left out, it reads next to nothing of {some(blank)} from the scans.")
    tuning.record["relay"] = {
        "held_out_errors": {"/".join(key): reading.error for key, reading in relayed.readings.items()},
        "imagined": ["/".join(key) for key, reading in relayed.readings.items() if reading.wording is not None],
        "delivery_error": error,
        "refitted": is_refitted,
        "learnt_from_validation": learns_validation,
    }
    if left_out := ["/".join(key) for key in rows if key not in readings]:
        tuning.record["not_relayed"] = left_out
        log.warning(f"The relay has no room for {some(left_out)}.")
    return relayed


def _usable_layers(tuning: Tuning) -> TowerLayers:
    backbone, recipe = tuning.backbone, tuning.recipe
    if recipe.vision or not recipe.connector:
        raise Obstacle("it needs recipe.vision=false and recipe.connector=true")
    if tuning.adapter.added:
        raise Obstacle("it has to be the recipe's first stage")
    if not (backbone.reader.tower and backbone.family.block) or feature_layer(backbone.model.config) != -1:
        raise Obstacle("sonofit does not know this model's tower well enough")
    layers = TowerLayers(backbone)
    if layers.width < _NARROWEST_TOWER or len(layers.blocks) < 2:
        raise Obstacle("the tower is too small")
    return layers


def _room(tuning: Tuning, layers: TowerLayers, numbers: int) -> Room:
    """It is kept, because another machine could find other quiet directions than those that a checkpoint has."""
    remedy = "Delete it and last.ckpt to train anew."
    if tuning.checkpoint.exists():
        try:
            room = Room(**load_file(tuning.checkpoint))
        except (SafetensorError, TypeError) as error:
            raise InputError(f"{tuning.checkpoint} is damaged ({first_line(error)}). {remedy}") from error
        if len(room.upward) != numbers:
            raise InputError(f"{tuning.checkpoint} was made for other readings than this machine finds. {remedy}")
        return room
    scans = sorted({s.content_hash: s for s in tuning.train if s.media}.values(), key=lambda s: digest(s.id))
    tuning.backbone.model.eval()
    room = find_room(layers, map(tuning.backbone.reader.encoder.encode, scans), numbers)
    with atomic_path(tuning.checkpoint) as scratch:
        scratch.write_bytes(save({name: tensor.contiguous().clone() for name, tensor in vars(room).items()}))
    return room


def _fine_delivery(relayed: Relayed) -> float:
    """An error is lost in a regression's own if that is over three times as large."""
    own_error = min(reading.error for reading in relayed.readings.values())
    return min(max(_FINE_DELIVERY, 0.3 * own_error), _WORST_DELIVERY)
