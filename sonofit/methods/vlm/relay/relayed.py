"""What a relay leaves for the rehearsal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice

import torch
from torch import Tensor

from sonofit.answers import Sample
from sonofit.console import progress
from sonofit.methods.method import Depths
from sonofit.methods.readings import Reading
from sonofit.methods.vlm.relay.survey import Room

Scenario = tuple[str, str]  # a task, and a scenario's name
_CHUNK = 256


@dataclass
class Relayed:
    room: Room
    readings: dict[Scenario, Reading]
    depths: Depths  # what they were fitted on
    shift: Tensor | float = 0.0  # what the changed tower adds to the readings of every scan
    _unseen: dict[tuple[str, int], Tensor] = field(default_factory=dict)

    @property
    def weights(self) -> Tensor:
        return torch.cat([reading.ridge.weights for reading in self.readings.values()])

    @property
    def places(self) -> dict[Scenario, slice]:
        """Of each reading among the numbers that the relay carries."""
        ends = accumulate(reading.width for reading in self.readings.values())
        return {key: slice(end - own.width, end) for (key, own), end in zip(self.readings.items(), ends, strict=True)}

    def unseen(self, sample: Sample, view: int) -> Tensor | None:
        """(pictures, numbers), as the relay would read them had it never seen that patient. Call `read` first."""
        return self._unseen.get((sample.question_hash, view), self._unseen.get((sample.question_hash, 0)))

    def read(self, views: Sequence[tuple[Sample, int]]) -> None:
        """On every process. Every scenario leaves the patient out, or one would betray another."""
        new = [
            (sample, view)
            for sample, view in views
            if sample.media and (sample.question_hash, view) not in self._unseen
        ]
        found = iter(progress("Leaving each patient out", zip(new, self.depths(new), strict=True), total=len(new)))
        while chunk := list(islice(found, _CHUNK)):
            pictures = torch.cat([depths for _, depths in chunk])
            groups = [sample.group for (sample, _), depths in chunk for _ in depths]
            values = torch.cat([own.ridge.held_out(pictures, groups) for own in self.readings.values()], dim=1)
            for ((sample, view), _), own in zip(chunk, values.split([len(depths) for _, depths in chunk]), strict=True):
                self._unseen[sample.question_hash, view] = own
