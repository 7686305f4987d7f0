"""Times BPE encoding against tiktoken, and BPE training against tokenizers. Each run is a new process."""

import argparse
import array
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import add_common_options, describe_machine, output_of, print_table, verdict

GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"


def encode_with_tiktoken(tokenizer: str, corpus: str, out: str) -> None:
    import tiktoken

    printing = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = sorted(set(range(0x100)) - set(printing))
    spelled = {chr(byte): byte for byte in printing} | {chr(0x100 + i): byte for i, byte in enumerate(others)}
    description = json.loads(Path(tokenizer).read_bytes())
    special = {token["content"]: token["id"] for token in description["added_tokens"]}
    vocabulary = description["model"]["vocab"]
    ranks = {
        bytes(map(spelled.__getitem__, text)): i for text, i in vocabulary.items() if text not in special
    }
    encoding = tiktoken.Encoding("gpt2", pat_str=GPT2_PATTERN, mergeable_ranks=ranks, special_tokens=special)
    text = Path(corpus).read_bytes().decode()
    encoding.encode_to_numpy("Warming up.")
    start = time.perf_counter()
    ids = encoding.encode_to_numpy(text, allowed_special="all")
    print(time.perf_counter() - start)
    Path(out).write_bytes(ids.tobytes())


def train_with_tokenizers(corpus: str, vocabulary: str, out: str) -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    start = time.perf_counter()
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=int(vocabulary),
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train([corpus], trainer)
    tokenizer.save(out)
    print(json.dumps({"seconds": time.perf_counter() - start}))


PEERS = {function.__name__: function for function in (encode_with_tiktoken, train_with_tokenizers)}


def compare_encoding(options: argparse.Namespace, scratch: Path) -> None:
    sides = {
        "Treadle": [options.build / "bench/tokenize_file"],
        "tiktoken": [sys.executable, __file__, "encode_with_tiktoken"],
    }
    runs = [
        [
            float(output_of(*command, options.tokenizer, options.corpus, scratch / name))
            for name, command in sides.items()
        ]
        for _ in range(options.runs)
    ]
    ids, their_ids = (array.array("i", (scratch / name).read_bytes()) for name in sides)
    if ids != their_ids:
        sys.exit("Treadle's ids differ from tiktoken's")
    ours, theirs = (
        options.corpus.stat().st_size / 1e6 / statistics.median(side) for side in zip(*runs, strict=True)
    )
    print(f"Encoding on one thread, with an empty word cache. Both give the same {len(ids):,} ids.\n")
    print_table(
        ["Treadle MB/s", "tiktoken MB/s", "Ratio"],
        [[f"{ours:.0f}", f"{theirs:.1f}", verdict(ours / theirs, 10, form=".1f")]],
    )


def seconds_and_mebibytes(command: list[object], threads: int) -> tuple[float, float]:
    """The time that a trainer reports, and its peak memory."""
    words = ["time", "--format=%M", *map(str, command)]
    environment = os.environ | {"RAYON_NUM_THREADS": str(threads)}
    result = subprocess.run(words, capture_output=True, text=True, env=environment)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout)["seconds"], int(result.stderr.split()[-1]) / 1024


def compare_training(options: argparse.Namespace, scratch: Path) -> None:
    treadle, files = options.build / "treadle", [scratch / "ours.json", scratch / "theirs.json"]
    settings = ["--vocab", options.vocab, "--threads", options.threads, "--overwrite", "--json"]
    commands = [
        [treadle, "train-tokenizer", options.corpus, *settings, "--out", files[0]],
        [sys.executable, __file__, "train_with_tokenizers", options.corpus, options.vocab, files[1]],
    ]
    runs = [
        [seconds_and_mebibytes(command, options.threads) for command in commands] for _ in range(options.runs)
    ]
    (seconds, memory), (their_seconds, their_memory) = (
        map(statistics.median, zip(*side, strict=True)) for side in zip(*runs, strict=True)
    )
    # tokenizers reads a file by lines, so it never joins a line's end to the next line's indent.
    count, their_count = (
        int(output_of(treadle, "tokenize", file, options.corpus, "--count")) for file in files
    )
    if count > 1.01 * their_count:
        sys.exit(
            f"Treadle's tokenizer needs {count} tokens for the corpus, and tokenizers' only {their_count}"
        )
    print(f"Training {options.vocab:,} tokens. The corpus then takes {count:,} and {their_count:,} ids.\n")
    print_table(
        ["", "Treadle", "tokenizers", "Ratio"],
        [
            [
                "Seconds",
                f"{seconds:.3f}",
                f"{their_seconds:.3f}",
                verdict(their_seconds / seconds, 4, form=".1f"),
            ],
            ["Peak MiB", f"{memory:.0f}", f"{their_memory:.0f}", verdict(memory / their_memory, at_most=0.5)],
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench tokenizers", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a UTF-8 text")
    parser.add_argument("--tokenizer", help="GPT-2's tokenizer.json (default: from the Hugging Face hub)")
    parser.add_argument("--vocab", type=int, default=8192, help="tokens to train (default: 8192)")
    parser.add_argument("--runs", type=int, default=5, help="of which the median counts (default: 5)")
    add_common_options(parser)
    options = parser.parse_args()
    if not options.corpus.is_file():
        sys.exit(f"{options.corpus}: no such file")
    if not options.tokenizer:
        from huggingface_hub import hf_hub_download

        options.tokenizer = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    print(f"{describe_machine(options)}, {options.corpus.stat().st_size / 1e6:.1f} MB of text\n")
    with tempfile.TemporaryDirectory() as scratch:
        compare_encoding(options, Path(scratch))
        compare_training(options, Path(scratch))


if __name__ == "__main__":
    if len(sys.argv) > 1 and sys.argv[1] in PEERS:
        PEERS[sys.argv[1]](*sys.argv[2:])
    else:
        main()
