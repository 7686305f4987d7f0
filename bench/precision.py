"""Checks that mixed precision trains as well as f32.

Each case trains twice from the same start on the first 90% of a text, and is scored on the rest, both times
in f32. Gradients are compared tensor by tensor, as relative L2 error, before and after the f32 training.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from common import add_common_options, describe_machine, output_of, print_table, split_corpus, verdict

CASES = ("gpt", "llama", "deepseek", "vocabulary", "tuning")
VOCABULARY = 4096
TARGET_PERCENT = 1.0

# Some gradients are zero but for rounding, such as that of a key's bias, which softmax cancels. A tensor
# counts if it holds this share of the whole gradient's norm.
SMALLEST_SHARE = 1e-6

Encoder = Callable[[str], list[int]]


def prepare(case: str, training: str, options: argparse.Namespace) -> tuple[str, list[object], Encoder]:
    """A case's title, treadle_precision's arguments from MODEL to CONTEXT, and its tokenizer."""
    if case == "tuning":
        folder = options.model
        if not Path(folder).exists():
            folder = snapshot_download(folder, allow_patterns=["*.json", "model.safetensors"])
        tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        arguments = [folder, 0, options.tuning_steps, 4, 64]
        return f"tuning {options.model}", arguments, lambda text: tokenizer.encode(text).ids
    if case == "vocabulary":
        bpe = ByteLevelBPETokenizer()
        bpe.train_from_iterator([training], vocab_size=VOCABULARY, show_progress=False)
        arguments = ["llama", VOCABULARY, options.steps, 12, 64]
        return f"llama, {VOCABULARY:,} tokens", arguments, lambda text: bpe.encode(text).ids
    return f"{case}, bytes", [case, 257, options.steps, 12, 64], lambda text: list(text.encode())


def largest_error(lines: list[list[str]], moment: str) -> str:
    tensors = [(line[2], float(line[3]), float(line[4])) for line in lines if line[1] == moment]
    if not all(math.isfinite(norm + error) for _, norm, error in tensors):
        return "NOT FINITE"
    smallest = SMALLEST_SHARE * math.hypot(*(norm for _, norm, _ in tensors))
    percent, name = max((100 * error / norm, name) for name, norm, error in tensors if norm >= smallest)
    return f"{verdict(percent, at_most=TARGET_PERCENT)} in {name}"


def compare(case: str, parts: tuple[str, str], options: argparse.Namespace) -> list[str]:
    title, arguments, encode = prepare(case, parts[0], options)
    print(f"training {title}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/training.npy", f"{folder}/held-out.npy"]
        for path, text in zip(paths, parts, strict=True):
            np.save(path, np.array(encode(text), np.int32))
        output = output_of(options.build / "bench" / "treadle_precision", *arguments, *paths, options.threads)
    lines = [line.split() for line in output.splitlines()]
    exact, mixed = (float(line[2]) for line in lines if line[0] == "loss")
    difference = verdict(100 * abs(mixed / exact - 1), at_most=TARGET_PERCENT)
    errors = [largest_error(lines, moment) for moment in ("before", "after")]
    return [title, f"{exact:.4f}", f"{mixed:.4f}", difference, *errors]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench precision", description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="a UTF-8 text of about a megabyte")
    add("--cases", nargs="+", choices=CASES, default=CASES)
    add("--steps", type=int, default=400, help="for a new model (default: 400)")
    add("--tuning-steps", type=int, default=50, help="(default: 50)")
    add("--model", default="openai-community/gpt2", help="to tune: a folder or a name on huggingface.co")
    add_common_options(parser)
    options = parser.parse_args()
    parts = split_corpus(options.corpus)
    print(f"{describe_machine(options)}.\n")
    titles = ["Case", "f32 loss", "Mixed loss", "Difference, %", "Worst gradient before, %", "After, %"]
    print_table(titles, [compare(case, parts, options) for case in options.cases])


if __name__ == "__main__":
    main()
