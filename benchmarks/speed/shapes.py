"""Models of published shapes, with random weights and a stand-in tokenizer that gives one token for each word."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers

_LARGEST_SHAPE = 20 * 2**30  # bytes, while it is made and saved
_QWEN_TOKENS = {"<|endoftext|>": 151643, "<|im_start|>": 151644, "<|im_end|>": 151645, "<|vision_start|>": 151652}
_QWEN_TOKENS |= {"<|vision_end|>": 151653, "<|image_pad|>": 151655, "<|video_pad|>": 151656}
_SMOL_TOKENS = {"<|im_start|>": 1, "<|im_end|>": 2, "<global-img>": 49152, "<fake_token_around_image>": 49189}
_SMOL_TOKENS |= {"<image>": 49190, "<video>": 49191, "<end_of_utterance>": 49279}


def _tokenizer(size: int, specials: dict[str, int], end: str, pad: str) -> Any:
    names = {number: token for token, number in specials.items()}
    core = Tokenizer(models.WordLevel({names.get(n, f"w{n}"): n for n in range(size)}, unk_token="w0"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.add_special_tokens(list(specials))
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=end, pad_token=pad)


def _template(image: str, end: str, opening: str = "") -> str:
    parts = (
        "{% for p in m.content %}{% if p.type == 'image' %}" + image + "{% else %}{{ p.text }}{% endif %}{% endfor %}"
    )
    turns = "{% for m in messages %}<|im_start|>{{ m.role }} " + parts + end + "{% endfor %}"
    return opening + turns + "{% if add_generation_prompt %}<|im_start|>assistant {% endif %}"


def _qwen(width: int, inner: int, depth: int, heads: int, shared_heads: int, tower_depth: int = 32) -> tuple[Any, Any]:
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    text = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": depth, "rope_parameters": rope}
    text |= {"num_attention_heads": heads, "num_key_value_heads": shared_heads, "vocab_size": 151936}
    text |= {"bos_token_id": 151643, "eos_token_id": 151645}
    tower = {"depth": tower_depth, "hidden_size": 1280, "intermediate_size": 3420, "out_hidden_size": width}
    config = tf.Qwen2_5_VLConfig(text_config=text, vision_config=tower, tie_word_embeddings=width <= 2048)
    tokenizer = _tokenizer(151665, _QWEN_TOKENS, "<|im_end|>", "<|endoftext|>")
    system = "<|im_start|>system You are a helpful assistant.<|im_end|>"
    template = _template("<|vision_start|><|image_pad|><|vision_end|>", "<|im_end|>", system)
    parts = tf.Qwen2VLImageProcessor(), tokenizer, tf.Qwen2VLVideoProcessor()
    return config, tf.Qwen2_5_VLProcessor(*parts, chat_template=template)


def _smolvlm() -> tuple[Any, Any]:
    text = {"model_type": "llama", "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    text |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49280, "eos_token_id": 49279}
    tower = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
    tower |= {"image_size": 512, "patch_size": 16}
    config = tf.SmolVLMConfig(
        text_config=text, vision_config=tower, scale_factor=4, image_token_id=49190, pad_token_id=2
    )
    tokenizer = _tokenizer(49280, _SMOL_TOKENS, "<end_of_utterance>", "<|im_end|>")
    parts = tf.SmolVLMImageProcessor(), tokenizer, tf.SmolVLMVideoProcessor()
    return config, tf.SmolVLMProcessor(*parts, chat_template=_template("<image>", "<end_of_utterance>"))


@dataclass(frozen=True)
class Shape:
    sizes: tuple[int, ...]  # of a Qwen2.5-VL; none for SmolVLM2-256M
    image_tokens: int
    prompt_words: tuple[int, int]
    answer_words: tuple[int, ...]

    def save(self, folder: Path, device: str, dtype: torch.dtype) -> None:
        config, processor = _qwen(*self.sizes) if self.sizes else _smolvlm()
        torch.manual_seed(0)
        has_room = device == "cuda" and torch.cuda.mem_get_info()[0] > _LARGEST_SHAPE
        with torch.device(device if has_room else "cpu"):  # a CPU takes minutes
            tf.AutoModelForImageTextToText.from_config(config, dtype=dtype).save_pretrained(folder)
        processor.save_pretrained(folder)
        torch.cuda.empty_cache()


SHAPES = {
    "smolvlm2_256m": Shape((), 16, (20, 50), (3, 3, 3, 11)),
    "qwen2_5_vl_3b": Shape((2048, 11008, 36, 16, 2), 900, (60, 160), (3, 3, 3, 11, 59)),
    "qwen2_5_vl_7b": Shape((3584, 18944, 28, 28, 4), 900, (60, 160), (3, 3, 3, 11, 59)),
    "qwen_trial": Shape((256, 512, 2, 2, 1, 1), 16, (20, 50), (3, 11)),  # no published shape: it tries the script out
}
