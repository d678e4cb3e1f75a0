"""A network for each set of marked scans. Masks, boxes, points and measurements all follow from what it finds."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from sonofit.answers import Prediction, Sample
from sonofit.answers.geometry import measured, spacing_in
from sonofit.answers.marks import Marks, marks_text
from sonofit.answers.types.shapes import Shape
from sonofit.console import log, progress
from sonofit.errors import InputError, first_line
from sonofit.methods.method import Model, Trial
from sonofit.methods.readings import by_scenario
from sonofit.methods.shapes.decoding import found_mask, found_points
from sonofit.methods.shapes.training import Teacher, marks_of
from sonofit.methods.shapes.views import Views
from sonofit.ranks import Ranks
from sonofit.storage import FORMAT_VERSION, digest, read_versioned, write_json

HEAD_FILE, _WEIGHTS_FILE = "head.json", "head.safetensors"


@dataclass
class Finder:
    """All that is stored of a network, but its weights."""

    scenarios: list[tuple[str, str]]  # each with its task
    finds_points: bool
    counts: tuple[int, int]
    channels: int
    steps: int
    timed_out: bool


@dataclass
class ShapeModel(Model):
    build: Callable[[int], nn.Module]
    views: Views
    ranks: Ranks
    source: Literal["head"] | None = None
    finders: list[Finder] = field(default_factory=list)
    networks: list[nn.Module] = field(default_factory=list)

    def fit(self, teacher: Teacher, train: Sequence[Sample], validation: Sequence[Sample], trial: Trial) -> None:
        """Questions that rest on the same marks share a network."""
        known: dict[str, Finder] = {}
        for key, samples in by_scenario(train).items():
            if not (finder := known.get(marked := digest(sorted((s.media[0].key, s.shape) for s in samples)))):
                name = self.source or "cnn"
                log.info(f"Training {name} for {key[0]} on {len(samples)} scans.")
                finds_points = key[0] == "points" or samples[0].measure == "length"
                counts = [len(marks.points if finds_points else marks.boxes) for marks in map(marks_of, samples)]
                own = by_scenario(validation).get(key, [])
                outcome = teacher.trained(samples, own, trial, name + (str(len(known) + 1) if known else ""))
                state = outcome.pop("state")
                finder = known[marked] = Finder([], finds_points, (min(counts), max(counts)), **outcome)
                self._add(finder, state)
            finder.scenarios.append(key)

    def _add(self, finder: Finder, state: dict[str, Tensor]) -> None:
        network = self.build(finder.channels)
        network.load_state_dict(state)
        self.finders.append(finder)
        self.networks.append(network.to(self.ranks.device).eval())

    def _place(self, sample: Sample) -> int | None:
        """Of the network for its scenario, or else of the only one for its task."""
        if not (sample.answer_type.is_shape or sample.measure):
            return None
        pairs = [(place, key) for place, finder in enumerate(self.finders) for key in finder.scenarios]
        own = [place for place, key in pairs if key == (sample.task, sample.scenario)]
        places = own or [place for place, (task, _) in pairs if task == sample.task]
        return places[0] if len(places) == 1 else None

    def answers(self, sample: Sample) -> bool:
        return self._place(sample) is not None

    def predict(self, samples: Sequence[Sample]) -> list[Prediction]:
        asked = [(sample, place) for sample in samples if (place := self._place(sample)) is not None]
        self.views.fill([(s.media[0], number) for s, _ in asked if _is_one_image(s) for number in (0, 1)], self.ranks)
        found = [self._answer(sample, place) for sample, place in progress("Finding shapes", asked)]
        return [replace(prediction, source=self.source) for prediction in found]

    def _answer(self, sample: Sample, place: int) -> Prediction:
        if not _is_one_image(sample):
            return Prediction(sample.id, "", error="a shape is found in one image, not in a clip or in several")
        media, finder = sample.media[0], self.finders[place]
        decode = found_points if finder.finds_points else found_mask
        logits, (fewest, most) = self._logits(sample, self.networks[place]), finder.counts
        marks: Marks = decode(logits, media, (0, most))
        faint = len(marks.points or marks.boxes) < fewest or None
        if faint:
            marks = decode(logits, media, finder.counts)
        if isinstance(answer_type := sample.answer_type, Shape):
            return Prediction(sample.id, answer_type.from_marks(marks, media.size), faint=faint)
        value = measured(marks, sample.measure, spacing_in(sample.value_unit, sample.measure, media.spacing))
        response = "" if value is None else f"{value:.4f}"
        return Prediction(sample.id, response, shape=marks_text(marks, media.size), faint=faint)

    @torch.no_grad()
    def _logits(self, sample: Sample, network: nn.Module) -> Tensor:
        """The mean for the scan and its mirror image."""
        views = [(sample.media[0], number) for number in (0, 1)]
        pictures = torch.stack([self.views.changed(view)[0] for view in views]).to(self.ranks.device)
        plain, mirrored = network(pictures, torch.stack(list(map(self.views.maps, views))).to(self.ranks.device))[:, 0]
        return (plain + mirrored.flip(-1)).cpu() / 2

    def save(self, folder: Path) -> None:
        states = (network.state_dict() for network in self.networks)
        weights = {f"{place}.{k}": v.cpu().contiguous() for place, state in enumerate(states) for k, v in state.items()}
        (folder / _WEIGHTS_FILE).write_bytes(save(weights))
        write_json(folder / HEAD_FILE, {"format_version": FORMAT_VERSION, "heads": list(map(asdict, self.finders))})

    def load(self, folder: Path) -> None:
        try:
            weights = load_file(folder / _WEIGHTS_FILE)
            finders = TypeAdapter(list[Finder]).validate_python(read_versioned(folder / HEAD_FILE).get("heads"))
            for prefix, finder in ((f"{place}.", finder) for place, finder in enumerate(finders)):
                self._add(finder, {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)})
        except (OSError, SafetensorError, ValidationError, RuntimeError) as error:
            raise InputError(f"The head in {folder} cannot be read ({first_line(error)}). Copy it again.") from error


def _is_one_image(sample: Sample) -> bool:
    return len(sample.media) == 1 and not sample.media[0].is_video
