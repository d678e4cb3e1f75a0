"""transformers' Trainer and peft, as their guides use them. With `flash`, the tower attends as under flash-attn."""

import sys
from typing import Any

import torch
from peft import get_peft_model
from transformers import Trainer, TrainingArguments

from speed import peers
from speed.job import Job, rate, serve

_ONE_AT_A_TIME = 16


def measure(job: Job) -> dict[str, Any]:
    model, processor = peers.load(job)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would plan anew for every shape
    if "flash" in sys.argv[3:]:
        from sonofit.methods.vlm.fast.attention import attend_at_once

        attend_at_once(model.model.visual, "varlen")

    def collate(rows: list[dict[str, str]]) -> dict[str, torch.Tensor]:
        batch = peers.encoded(processor, rows, True)
        labels = torch.full_like(batch["input_ids"], -100)
        for index, row in enumerate(rows):
            opening = processor.apply_chat_template(peers.turns(row)[:1], tokenize=False, add_generation_prompt=True)
            reply = processor.apply_chat_template(peers.turns(row), tokenize=False).removeprefix(opening)
            length = len(processor.tokenizer.encode(reply, add_special_tokens=False))
            labels[index, -length:] = batch["input_ids"][index, -length:]
        return dict(batch, labels=labels)

    def answering(rows: list[dict[str, str]], batch: int) -> float:
        return rate(lambda: peers.replies(model, processor, rows, batch), len(rows))

    tuned = get_peft_model(model, peers.adapter())
    options = peers.trainer_options(job, TrainingArguments) | peers.BY_LENGTH
    arguments = TrainingArguments(**options, remove_unused_columns=False)
    # For their lengths alone. It is off the clock, as a user might have stored them.
    rows = [row | {"input_ids": peers.encoded(processor, [row], True)["input_ids"][0]} for row in job.train]
    result = peers.timed(job, Trainer(tuned, arguments, data_collator=collate, train_dataset=rows))
    tuned.unload().eval()
    answering(job.train[:1], 1)  # the first call sets generation up
    alone, batched = answering(job.test[:_ONE_AT_A_TIME], 1), answering(job.test, peers.ANSWERS_AT_ONCE)
    return result | {"eval": {"": alone, "_batched": batched}}


if __name__ == "__main__":
    serve(measure)
