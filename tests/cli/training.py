"""What the tests of `treadle train` share."""

import json
import random
import subprocess

import pytest

# A model and batch so small that a step takes well under a millisecond.
SMALL = ["--layers", 1, "--dim", 16, "--heads", 2, "--context", 16, "--batch", 4]

WORDS = ["the", "a", "loom", "thread", "wheel", "weaves", "spins", "turns", "and", "slowly", "red", "fine"]


def prose(size, seed=0):
    chosen = random.Random(seed)
    lines = (" ".join(chosen.choices(WORDS, k=8)) + ".\n" for _ in range(size // 16))
    return "".join(lines)[:size]


def write_prose(path, size=8000, seed=0):
    path.write_text(prose(size, seed))
    return path


def contents(folder):
    """The bytes of every file in it, hidden ones too."""
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def own_mounts(script):
    """Starts a command, as "$0" "$@", from a shell script whose mounts no other process sees."""
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if subprocess.run([*shell, "mount -t tmpfs none ."], capture_output=True).returncode != 0:
        pytest.skip("this system allows no private mounts")
    return [*shell, script]


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TURN_START, TURN_END = 257, 258


def chat(*turns):
    """The user and the assistant take turns."""
    return {"messages": [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]}


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_chat_tokenizer(byte_model, path):
    """The byte tokenizer, with ChatML's two tokens."""
    tokenizer = json.loads((byte_model / "tokenizer.json").read_text())
    end = tokenizer["added_tokens"][0]
    for token, content in ((TURN_START, "<|im_start|>"), (TURN_END, "<|im_end|>")):
        tokenizer["added_tokens"].append(end | {"id": token, "content": content})
    path.write_text(json.dumps(tokenizer))
    return path
