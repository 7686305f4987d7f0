"""What the tests of `treadle train` share."""

import json
import random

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


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
