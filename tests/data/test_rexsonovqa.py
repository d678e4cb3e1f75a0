"""ReXSonoVQA's files, clips and protocol."""

import io
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from commands import csv_rows, metrics, predictions, run, small, write_lines
from endpoints import QuietHandler, chat_server, endpoint, serving
from scans import backbone, clip, dataset, sample
from video_questions import write_json, write_set, write_video

from sonofit.answers.options import gold_option, length_rank
from sonofit.data.splits.ordering import TrainingOrder
from sonofit.errors import InputError
from sonofit.media.clips import video_frames

# Points and n: all kept, the three types, the four durations, and all items.
PUBLISHED = {
    "final_scores_all_MCQ": "165/249 72/103 48/79 45/67 25/41 65/98 50/77 25/33 220/320",
    "qwen_result/mcq": "138/249 54/103 43/79 41/67 21/41 50/98 45/77 22/33 182/320",
    "final_scores_all_free": "240/265 118/129 45/57 77/79 35/44 87/95 77/88 41/38 323/337",
    "qwen_result/scores_free2": "196/265 105/129 42/57 49/79 28/44 79/95 67/88 22/38 293/337",
}


def points(figure):
    return f"{round(figure['value'] * figure['n'])}/{figure['n']}"


@pytest.mark.parametrize("folder", PUBLISHED)
def test_the_released_predictions_give_every_published_cell(real_data, folder):
    root, name = real_data / "rexsonovqa", "score" if "free" in folder else "accuracy"
    arguments = ["data=rexsonovqa", f"data.root={root}", f"predictions={root / folder}"]
    kept, everything = run("score", *arguments).metrics, run("score", *arguments, "data.keep=all").metrics
    durations = [kept["breakdowns"]["duration"][key] for key in ("0-5 s", "5-10 s", "10-20 s", "20 s and over")]
    parts = [kept["systems"], *kept["breakdowns"]["question type"].values(), *durations, everything["systems"]]
    # In one dropped item the reply changes its mind to the right letter, which upstream's parser misses.
    expected = PUBLISHED[folder].replace("220/320", "221/320")
    assert " ".join(points(part["scored"][name]) for part in parts) == expected
    assert kept["protocol"]["clusters"] == 35


def test_a_whole_released_run_and_the_shortcuts(real_data):
    root = real_data / "rexsonovqa"
    data = ["data=rexsonovqa", f"data.root={root}"]
    for place, expected in (("qwen_result", ["138/249", "196/265"]), ("final_scores_all_*", ["165/249", "240/265"])):
        stored = run("score", *data, f"predictions={root / place}").metrics
        assert [points(stored["systems"]["scored"][name]) for name in ("mcq/accuracy", "free/score")] == expected
    assert points(stored["systems"]["shortest_option"]["mcq/accuracy"]) == "191/249"
    audited = run("prepare", "job=audit", *data)
    assert re.findall(r"(\d+)/249", audited) == ["110", "52", "43", "44", "17", "191", "209"]


@pytest.mark.quick
def test_options_are_shuffled_in_both_styles_and_the_gold_follows():
    data = [*write_set(videos=6), "data.blind=true", "data.task=mcq"]
    plain, shuffled = dataset(*data, "data.shuffle_options=false").samples, dataset(*data).samples
    assert list(map(gold_option, shuffled)) == ["Tilt", "Slide it along"] * 6
    assert {a.source[4:12] for a, b in zip(plain, shuffled, strict=True) if a.options != b.options} >= {
        "Scan_(0)",
        "Scan_(1)",
    }
    assert all(f"{s.answer}. {gold_option(s)}\n" in s.prompt and "SECRET" not in s.prompt for s in shuffled)
    assert dataset(*data).samples == shuffled != dataset(*data, "data.option_seed=1").samples
    assert shuffled[0].id == "mcq/Scan_(0)./0"


def test_a_blind_run_says_so_and_gives_no_advice_on_missing_scans():
    notes = " ".join(dataset(*write_set(), "data.blind=true").notes)
    assert "BLIND" in notes and "NO SCAN" not in notes


def test_training_draws_the_right_option_as_often_long_as_short():
    samples = dataset(*write_set(videos=6), "data.blind=true", "data.task=mcq").samples
    uneven = [s for index, s in enumerate(samples) if index % 2 == 0 or index < 4]
    drawn = [s for step in TrainingOrder(uneven, 4, 0, even_lengths=True).steps(0) for s in step]
    assert sorted(map(length_rank, drawn)) == [0] * 4 + [3] * 4


def test_under_rotation_a_fixed_letter_earns_nothing():
    data = [*write_set(), "data.blind=true", "data.task=mcq", "data.rotations=true"]

    def answer(request):
        return re.search(r"(\w)\. Tilt", request["text"])[1] if "in 0." in request["text"] else "A"

    with chat_server(answer) as server:
        stored = run("eval", *data, *endpoint("model", server)).metrics
    assert (points(stored["systems"]["zero_shot"]["accuracy"]), len(server.requests)) == ("1/4", 16)
    assert points(stored["audit"]["always_a"]) == "0/4"
    assert points(stored["breakdowns"]["shortcuts"]["fail"]["zero_shot"]["accuracy"]) == "0/2"


def test_bad_items_are_named():
    data, path = write_set(), Path("rex/benchmark_questions/mcq/Scan_(0)..json")
    items = json.loads(path.read_text())
    write_json(path, [items[0] | {"answer": "E"}, items[1] | {"time_end": 0}, {"question": "[MCQ] ?"}])
    write_json("rex/benchmark_questions/free/Scan_.json", [])
    with pytest.raises(InputError, match=r"(?s)4 problems.*item 0: the answer 'E'.*item 1: time_end.*item 2.*'Scan_'"):
        dataset(*data, "data.blind=true")


def test_clips_are_offset_cropped_and_resumed_and_coverage_is_stated():
    data = write_set()
    with pytest.raises(InputError, match="job=clips"):
        dataset(*data)
    write_video("videos/A talk [-id0].mp4")
    assert "4 of 8 clips" in run("prepare", "job=clips", *data, "input=videos")
    assert {row["video"] for row in csv_rows("rex/clips/unavailable.csv")} == {"'-id1"}
    numbers, source = {}, np.array([f[4:20, 52:92].mean() for f in video_frames(Path("videos/A talk [-id0].mp4"))])
    for name in ("1-2.5s", "0-0.1s", "1-7s"):
        [path] = Path("rex/clips/Scan_(0)").glob(f"{name}-*.mp4")
        frames = list(video_frames(path))
        assert frames[0].shape == (48, 48, 3)
        numbers[name] = [np.abs(source - frame[4:20, 4:44].mean()).argmin() for frame in frames]
    assert list(numbers.values()) == [list(range(15, 23)), [10], list(range(15, 40))]
    assert any("4 of 8 questions have a clip, from 1 of 2 videos" in note for note in dataset(*data).notes)
    before = path.stat().st_mtime_ns
    write_video("videos/-id1.mp4", 1)
    assert "8 of 8 clips" in run("prepare", "job=clips", *data, "input=videos")
    assert path.stat().st_mtime_ns == before


class Files(QuietHandler):
    def do_GET(self):
        body = self.server.files.get(self.path)
        self.send(200 if body else 404, body or b"", {"Content-Type": "video/mp4"})

    do_HEAD = do_GET


def test_the_release_and_its_videos_can_be_fetched():
    write_set()
    write_video("source.mp4")
    with serving(Files, files={"/watch?v=-id0": Path("source.mp4").read_bytes()}) as server:
        metadata = Path("rex/video_metadata_new.json")
        metadata.write_text(metadata.read_text().replace("https://www.youtube.com", server.url))
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
            archive.add("rex", "Repository-abc")
        server.files["/archive/abc.tar.gz"] = buffer.getvalue()
        data = ["data=rexsonovqa", f"data.repository={server.url}", "data.revision=abc", "cache_dir=cache"]
        summary = run("prepare", "job=clips", *data, "input=videos", "download=true")
        with pytest.raises(InputError, match="cannot be fetched"):
            dataset(*data, "data.revision=other")
    assert "4 of 8 clips" in summary
    assert "404" in summary
    assert len(dataset(*data).samples) == 4


def test_tuning_splits_by_video_and_is_shown_beside_its_blind_score(tiny):
    data = write_set(videos=6)
    for number in range(6):
        write_video(f"videos/-id{number}.mp4", number)
    run("prepare", "job=clips", *data, "input=videos")
    ablations = "data.baselines=[blind,shuffled_frames]"
    stored = run("train", *data, *small(tiny()), ablations, "trainer.max_steps=2", "run_dir=run").metrics
    sides = {(row["id"].split("/")[1], row["split"]) for row in csv_rows("run/splits.csv")}
    assert len(sides) == len(dict(sides)) == 6
    assert {"fine_tuned_blind", "fine_tuned_shuffled_frames", "shortest_option"} <= {
        c["reference"] for c in stored["comparisons"]
    }
    for system in ("fine_tuned_blind", "fine_tuned_shuffled_frames"):
        assert predictions("run", system)[0]["probabilities"] != predictions("run")[0]["probabilities"]
    assert any("kept unjudged" in note for note in stored["notes"])
    assert run("score", "predictions=run").metrics["systems"] == stored["systems"]


def test_runs_with_other_orders_and_without_video_can_be_compared():
    data = [*write_set(), "data.task=mcq"]
    for number in range(2):
        write_video(f"videos/-id{number}.mp4", number)
    run("prepare", "job=clips", *data, "input=videos")
    with chat_server(lambda request: re.search(r"(\w)\. Tilt", request["text"])[1]) as server:
        run("eval", *data, *endpoint("model", server), "run_dir=video")
    run("score", *data, write_lines("p.jsonl", [{"id": "mcq/Scan_(0)./1", "response": "B"}]), "run_dir=outside")
    compared = run("compare", "runs=[outside,video]").metrics["systems"]
    assert [points(figures["accuracy"]) for figures in compared.values()] == ["1/4", "2/4"]
    assert "blind" in metrics("video")["systems"]


@pytest.mark.parametrize("family", ["qwen3_vl", "smolvlm", "gemma3"])
def test_timestamps_span_the_clip(tiny, family):
    encoder = backbone(f"model={tiny(family)}", "model.frames=8").reader.encoder
    text = encoder.chat.tokenizer.decode(
        encoder.encode(sample("a", clip("a.mp4", 0, frames=120, fps=10)))["input_ids"][0]
    )
    times = [
        float("".join(found)) for found in re.findall(r"<([\d.]+) seconds>|Frame from 00:(\d+)|Frame at ([\d.]+)", text)
    ]
    assert times == sorted(times)
    assert times[0] < 1
    assert 11 <= times[-1] < 12
