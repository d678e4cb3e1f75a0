"""What the tools built on transformers' Trainer share: their fastest settings, the clock, and plain generation."""

from importlib.util import find_spec
from statistics import fmean
from typing import Any

import transformers
from peft import LoraConfig
from PIL import Image

from speed.job import ALPHA, LAYERS, LEARNING_RATE, NEW_TOKENS, RANK, Clock, Job, peak_gib

ANSWERS_AT_ONCE = 64
BY_LENGTH: dict[str, Any] = {"train_sampling_strategy": "group_by_length"}  # for a tool that pads


def has_flash_attention(job: Job) -> bool:
    return job.device == "cuda" and find_spec("flash_attn") is not None


def load(job: Job) -> tuple[Any, Any]:
    attention = "flash_attention_2" if has_flash_attention(job) else "sdpa"
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        job.model, dtype=job.dtype, attn_implementation=attention
    )
    return model.to(job.device), transformers.AutoProcessor.from_pretrained(job.processor)


def adapter() -> LoraConfig:
    return LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=LAYERS)


def turns(row: dict[str, str]) -> list[dict[str, Any]]:
    return [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": row["prompt"]}]},
        {"role": "assistant", "content": [{"type": "text", "text": row["answer"]}]},
    ]


def encoded(processor: Any, rows: list[dict[str, str]], training: bool) -> Any:
    chats = [turns(row)[: 1 + training] for row in rows]
    texts = [processor.apply_chat_template(chat, tokenize=False, add_generation_prompt=not training) for chat in chats]
    images = [[Image.open(row["image"]).convert("RGB")] for row in rows]
    return processor(text=texts, images=images, padding=True, padding_side="left", return_tensors="pt")


def replies(model: Any, processor: Any, rows: list[dict[str, str]], batch: int) -> list[str]:
    found = []
    for start in range(0, len(rows), batch):
        inputs = encoded(processor, rows[start : start + batch], False).to(model.device, model.dtype)
        tokens = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False, use_cache=True)
        found += processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return found


def smolvlm_image(processor: Any) -> str:
    """The tokens of a picture of one tile. Neither ms-swift nor LLaMA-Factory has a template for SmolVLM2."""
    if processor.image_processor.do_image_splitting:
        raise SystemExit("This peer is set up for one tile a picture. Lower --image-tokens.")
    return f"<fake_token_around_image><global-img>{'<image>' * processor.image_seq_len}<fake_token_around_image>"


def conversations(job: Job) -> list[dict[str, Any]]:
    return [
        {
            "messages": [
                {"role": "user", "content": f"<image>{row['prompt']}"},
                {"role": "assistant", "content": row["answer"]},
            ],
            "images": [row["image"]],
        }
        for row in job.train
    ]


def trainer_options(job: Job, arguments_class: type) -> dict[str, Any]:
    fields = arguments_class.__dataclass_fields__
    recipe = {"num_train_epochs": job.epochs, "learning_rate": LEARNING_RATE}
    return ({} if job.own_recipe else recipe) | {
        "output_dir": f"{job.folder}/peer",
        "per_device_train_batch_size": job.peer_batch,
        "gradient_accumulation_steps": job.global_batch // job.peer_batch,
        "optim": "adamw_torch_fused",
        "bf16": job.dtype_name == "bfloat16",
        "use_cpu": job.device == "cpu",
        "dataloader_num_workers": job.workers,
        "dataloader_persistent_workers": job.workers > 0,
        "save_strategy": "no",
        "report_to": "none",
        **{name: False for name in ("gradient_checkpointing", "activation_checkpointing") if name in fields},
    }


class EpochMarks(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.clock = Clock()

    def on_train_begin(self, *_: Any, model: Any = None, **__: Any) -> None:
        self.model = model
        self.clock.mark()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self.clock.mark()


def outcome(job: Job, model: Any, epochs: list[float], tokens: float) -> dict[str, Any]:
    """With its own recipe, the tuned model also answers the test rows."""
    if (dtype := model.get_input_embeddings().weight.dtype) != job.dtype:
        raise SystemExit(f"This peer's weights are in {dtype}, and the other tools' in {job.dtype}.")
    parameters = sum(p.numel() for p in model.parameters() if p.requires_grad)
    result = {"epochs": epochs, "peak_gib": peak_gib(), "parameters": parameters, "tokens": tokens}
    if job.own_recipe:
        processor = transformers.AutoProcessor.from_pretrained(job.processor)
        result["replies"] = replies(model.eval(), processor, job.test, ANSWERS_AT_ONCE)
    return result


def timed(job: Job, trainer: Any) -> dict[str, Any]:
    trainer.add_callback(marks := EpochMarks())
    trainer.train()
    tokens = fmean(trainer.data_collator([row])["input_ids"].numel() for row in trainer.train_dataset)
    return outcome(job, trainer.model, marks.clock.laps, tokens)
