"""Turn a Llama-family safetensors folder into a Q8_0 GGUF, without torch and a tensor at a time."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mailcrew.records.errors import MailcrewError
from mailcrew.system.extras import needing

with needing("local"):
    import gguf
    import numpy as np
    from numpy.typing import NDArray

_BLOCK = 32
_Q8_0 = np.dtype([("scale", "<f2"), ("steps", "i1", _BLOCK)])
_STORED = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_MAX_HEADER = 100_000_000
_ROWS_AT_ONCE = 64  # small enough to stay in the processor's cache


@dataclass(frozen=True)
class _Tensor:
    name: str
    """As llama.cpp calls it."""
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def quantised(self) -> bool:
        return len(self.shape) == 2 and self.shape[1] % _BLOCK == 0

    @property
    def size(self) -> int:
        values = math.prod(self.shape)
        return values // _BLOCK * _Q8_0.itemsize if self.quantised else values * 4


def check(folder: Path, name: str) -> None:
    """Refuse what would convert wrongly. It needs no weights, so it can come before their download."""
    try:
        config = _read(folder / "config.json")
        if config.get("model_type") != "llama":
            raise ValueError(f"its type is {config.get('model_type')}, not llama")
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if rope.get("rope_type", rope.get("type", "default")) != "default":
            raise ValueError("it scales its positions")
        _splitter(_read(folder / "tokenizer.json"))
        _chat_template(folder)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _unconvertible(name, error) from error


def convert(folder: Path, target: Path, name: str, progress: Callable[[int, int], object]) -> None:
    """Write `target`, telling `progress` the bytes done and the total, first before any is written."""
    check(folder, name)
    writer = gguf.GGUFWriter(target, "llama")
    try:
        config = _read(folder / "config.json")
        tensors = _tensors(folder, config["num_hidden_layers"])
        writer.add_name(name)
        _describe_model(writer, config)
        _describe_tokenizer(writer, folder, config)
        for tensor in tensors:
            kind = gguf.GGMLQuantizationType.Q8_0 if tensor.quantised else gguf.GGMLQuantizationType.F32
            writer.add_tensor_info(tensor.name, tensor.shape, np.dtype("f4"), tensor.size, kind)
        done, total = 0, sum(tensor.size for tensor in tensors)
        progress(done, total)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            writer.write_tensor_data(_encode(tensor, config))
            done += tensor.size
            progress(done, total)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise _unconvertible(name, error) from error
    finally:
        writer.close()


def _unconvertible(name: str, error: Exception) -> MailcrewError:
    problem = f"{error} is missing" if isinstance(error, KeyError) else error
    return MailcrewError(f"The model {name} cannot be converted: {problem}. Set llm.model to a GGUF of it.")


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _tensors(folder: Path, layers: int) -> list[_Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    tensors = []
    for file in sorted(folder.glob("model*.safetensors")):
        with file.open("rb") as stream:
            length = int.from_bytes(stream.read(8), "little")
            if length > _MAX_HEADER:
                raise ValueError(f"{file.name} is not a safetensors file (is it a Git LFS pointer?)")
            header = json.loads(stream.read(length))
        for source, entry in header.items():
            if source == "__metadata__" or source.endswith(".inv_freq"):
                continue
            name = names.get_name(source, try_suffixes=(".weight", ".bias"))
            if name is None or entry["dtype"] not in _STORED:
                raise ValueError(f"the tensor {source} ({entry['dtype']}) is of an unknown kind")
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            if end > file.stat().st_size:
                raise ValueError(f"{file.name} is cut short")
            tensors.append(_Tensor(name, file, start, entry["dtype"], tuple(entry["shape"])))
    if not tensors:
        raise ValueError("it has no model.safetensors")
    return tensors


def _encode(tensor: _Tensor, config: dict[str, Any]) -> NDArray[Any]:
    stored = np.fromfile(tensor.file, _STORED[tensor.dtype], math.prod(tensor.shape), offset=tensor.offset)
    stored = stored.reshape(tensor.shape)
    if attention := re.search(r"\.attn_([qk])\.", tensor.name):
        # Transformers rotates the two halves of a head together; llama.cpp, neighbouring rows.
        heads = config["num_attention_heads"] if attention[1] == "q" else _key_heads(config)
        stored = stored.reshape(heads, 2, len(stored) // heads // 2, -1).swapaxes(1, 2).reshape(tensor.shape)
    if not tensor.quantised:
        return _widen(stored)
    # Not gguf.quants, whose rounding makes several passes over the whole tensor.
    blocks = np.empty((len(stored), tensor.shape[1] // _BLOCK), _Q8_0)
    for start in range(0, len(stored), _ROWS_AT_ONCE):
        rows = blocks[start : start + _ROWS_AT_ONCE]
        values = _widen(stored[start : start + _ROWS_AT_ONCE]).reshape(*rows.shape, _BLOCK)
        scale = np.abs(values).max(axis=-1) / 127
        rows["scale"] = scale
        rows["steps"] = np.rint(values / np.where(scale > 0, scale, 1)[..., None])
    return blocks.view(np.uint8)


def _widen(stored: NDArray[Any]) -> NDArray[np.float32]:
    """bfloat16, which numpy lacks, is the upper half of a float32."""
    if stored.dtype == np.uint16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def _key_heads(config: dict[str, Any]) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def _describe_model(writer: Any, config: dict[str, Any]) -> None:
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(_key_heads(config))
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_dimension_count(head)
    writer.add_rope_freq_base(float((config.get("rope_parameters") or config).get("rope_theta", 10_000)))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _describe_tokenizer(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    settings = _read(folder / "tokenizer_config.json")
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for token, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = token, gguf.TokenType.NORMAL
    for added in tokenizer.get("added_tokens", ()):
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_splitter(tokenizer))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    for key, add in ("bos_token", writer.add_bos_token_id), ("eos_token", writer.add_eos_token_id):
        if token := settings.get(key):
            add(tokens.index(token if isinstance(token, str) else token["content"]))
    writer.add_add_bos_token(bool(settings.get("add_bos_token")))
    writer.add_chat_template(_chat_template(folder))


def _splitter(tokenizer: dict[str, Any]) -> str:
    """llama.cpp's name for the way that text is split into words. A guess would give nonsense."""
    first = tokenizer.get("pre_tokenizer") or {}
    steps = first.get("pretokenizers", [first])
    if tokenizer["model"].get("type") == "BPE" and steps[-1].get("use_regex", True):
        match [step.get("type") for step in steps]:
            case ["ByteLevel"]:
                return "gpt-2"
            case ["Digits", "ByteLevel"]:
                return "smollm"
    raise ValueError("its tokenizer is of an unknown kind")


def _chat_template(folder: Path) -> str:
    file = folder / "chat_template.jinja"
    if file.exists():
        return file.read_text(encoding="utf-8")
    template = _read(folder / "tokenizer_config.json").get("chat_template")
    if not isinstance(template, str):
        raise ValueError("it has no chat template")
    return template
