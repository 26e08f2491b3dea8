"""A Llama with random weights, small enough to convert and serve at once, and a hub that offers it."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

WIDTH, HEADS, KEY_HEADS = 64, 2, 1
COMMIT = "a" * 40


def weights():
    """Values that bfloat16 holds exactly."""
    random = np.random.default_rng(7)
    keys = WIDTH // HEADS * KEY_HEADS
    shapes = {"embed_tokens": (258, WIDTH), "norm": (WIDTH,)}
    shapes |= {f"layers.0.{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    shapes |= {f"layers.0.self_attn.{n}_proj": (keys if n in "kv" else WIDTH, WIDTH) for n in "qkvo"}
    return {
        f"model.{name}.weight": (random.integers(-64, 64, shape) / 256).astype("<f4")
        for name, shape in shapes.items()
    }


def files(dtype="BF16", template="", **changes):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in weights().items():
        forms = {"BF16": (values.view("<u4") >> 16).astype("<u2"), "F16": values.astype("<f2"), "F32": values}
        raw = forms[dtype].tobytes()
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data + raw)]}
        data += raw
    head = json.dumps(header).encode()
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [*map(chr, printable), *map(chr, range(256, 512 - len(printable))), "ab"]
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "num_hidden_layers": 1,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "vocab_size": 258,
    }
    tokenizer = {
        "model": {"type": "BPE", "vocab": {t: n for n, t in enumerate(letters)}, "merges": [["a", "b"]]},
        "pre_tokenizer": {"type": "ByteLevel"},
        "added_tokens": [{"id": 257, "content": "<|im_end|>", "special": True}],
    }
    chat = template or "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    settings = {"chat_template": chat, "bos_token": "<|im_end|>", "eos_token": {"content": "<|im_end|>"}}
    return {
        "config.json": json.dumps(config | changes).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": json.dumps(settings).encode(),
        "model.safetensors": len(head).to_bytes(8, "little") + head + data,
    }


def save(folder, content=None):
    folder.mkdir(exist_ok=True)
    for name, data in (content or files()).items():
        (folder / name).write_bytes(data)
    return folder


class Hub(ThreadingHTTPServer):
    """Serves `repos`. While `flowing` is clear, weights stop half-way. `sizes` overrides what HEAD says."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.sizes, self.asked, self.fetched = {}, {}, [], []
        self.flowing = threading.Event()
        self.flowing.set()

    def handle_error(self, request, client_address):
        """Tests kill clients on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.asked.append(path)
        repo, _, rest = path.removeprefix("/api/models").lstrip("/").partition("/resolve/")
        name, held = rest.partition("/")[2], hub.repos.get(repo, {})
        if held and not name:
            listing = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": file} for file in held]}
            held = {"": json.dumps(listing).encode()}
        body = held.get(name, b"")
        self.send_response(200 if name in held else 404)
        self.send_header("Content-Length", str(hub.sizes.get(name, len(body))))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            if name.endswith((".safetensors", ".gguf")):
                hub.fetched.append(name)
                hub.flowing.wait()
            self.wfile.write(body[len(body) // 2 :])

    do_HEAD = do_GET

    def log_message(self, *arguments):
        """Quiet."""
