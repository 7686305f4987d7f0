"""Times whole commands, from start to exit, and lone served requests, beside llama.cpp's programs.

Each is run on a small input and a large one, which are cut from the corpus. The sides take turns after a
warm-up, and the median counts. Give the folder of a llama.cpp that was built for this machine.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from common import add_common_options, describe_machine, print_table, verdict
from running import Case, file_of
from serving import PLAIN_IDS, complete, partial_characters, started

CONTEXT = 512
Row = list[str]


def run(*command: object) -> str:
    words = list(map(str, command))
    result = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode:
        sys.exit(f"{' '.join(words)} ended with status {result.returncode}: {result.stderr[-500:]}")
    return result.stdout


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def row(work: str, peer: str, ours: float, theirs: float) -> Row:
    return [work, peer, f"{ours * 1e3:,.0f}", f"{theirs * 1e3:,.0f}", verdict(theirs / ours, at_least=1)]


class Commands:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options = folder, options
        self.corpus = options.corpus.read_text(encoding="utf-8")
        self.model = file_of(Case("small", "q4_k_m"), options)

    def text(self, characters: int) -> Path:
        path = self.folder / f"{characters}.txt"
        path.write_text((self.corpus * (characters // len(self.corpus) + 1))[:characters], encoding="utf-8")
        return path

    def race(self, work: str, ours: list[object], theirs: list[object]) -> tuple[Row, list[str]]:
        """The row, and what each side printed."""
        sides = [
            partial(run, self.options.build / "treadle", *ours, "--threads", self.options.threads),
            partial(run, self.options.llama / str(theirs[0]), *theirs[1:]),
        ]
        printed = [side() for side in sides]
        turns = [[seconds_of(side) for side in sides] for _ in range(self.options.repetitions)]
        return row(work, str(theirs[0]), *map(statistics.median, zip(*turns, strict=True))), printed

    def generate(self) -> Iterator[Row]:
        for characters, new in (20, 8), (3000, 100):
            prompt = self.text(characters)
            ours = ["generate", self.model, prompt.read_text(), "--max-tokens", new, "--ignore-eos"]
            theirs = [
                "llama-completion",
                "-m",
                self.model,
                "-f",
                prompt,
                "-n",
                new,
                "--ignore-eos",
                "-no-cnv",
            ]
            theirs += ["-t", self.options.threads, "-c", 4 * CONTEXT, "--no-warmup", "--fit", "off"]
            yield self.race(f"`generate`, {new} tokens after {characters:,} characters", ours, theirs)[0]

    def evaluate(self) -> Iterator[Row]:
        """The peer reads only whole windows, and scores the second half of each."""
        text = self.text(4000)
        ours = ["eval", self.model, text, "--context", CONTEXT]
        theirs = ["llama-perplexity", "-m", self.model, "-f", text, "-c", CONTEXT, "-t", self.options.threads]
        yield self.race("`eval`, 4,000 characters", ours, [*theirs, "--no-warmup", "--fit", "off"])[0]

    def tokenize(self) -> Iterator[Row]:
        for characters in 100, 1_000_000:
            text = self.text(characters)
            theirs = ["llama-tokenize", "-m", self.model, "-f", text, "--ids", "--no-escape", "--log-disable"]
            result, printed = self.race(
                f"`tokenize`, {characters:,} characters", ["tokenize", self.model, text], theirs
            )
            if re.findall(r"\d+", printed[0]) != list(map(str, json.loads(printed[1]))):
                sys.exit("the two sides gave other ids")
            yield result

    def convert(self) -> Iterator[Row]:
        source, out = file_of(Case("small", "f16"), self.options), self.folder / "out.gguf"
        for kind in "q8_0", "q4_k_m":
            ours = ["convert", source, out, "--type", kind, "--overwrite"]
            theirs = ["llama-quantize", source, self.folder / "peer.gguf", kind, self.options.threads]
            yield self.race(f"`convert`, f16 to {kind}", ours, theirs)[0]

    def serve(self) -> Iterator[Row]:
        """One server runs at a time, and no prompt is in its cache."""
        sizes, threads, medians = [(8, 4), (1000, 50)], self.options.threads, []
        peer = [self.options.llama / "llama-server", "-m", self.model, "-t", threads, "-c", 4 * CONTEXT]
        for command in [self.options.build / "treadle", "serve", self.model, "--threads", threads], peer:
            chosen = random.Random(0)
            with started(*command) as port:
                ask = partial(complete, port, partial_characters(self.model))
                ask(chosen.choices(PLAIN_IDS, k=8), 4)
                for prompt, new in sizes:
                    prompts = [chosen.choices(PLAIN_IDS, k=prompt) for _ in range(self.options.repetitions)]
                    medians.append(statistics.median(seconds_of(partial(ask, p, new)) for p in prompts))
        for index, (prompt, new) in enumerate(sizes):
            work = f"`serve`, one request for {new} tokens after {prompt:,}"
            yield row(work, "llama-server", *medians[index :: len(sizes)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench commands", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a UTF-8 text")
    parser.add_argument("llama", type=Path, metavar="LLAMA_FOLDER")
    parser.add_argument("--repetitions", type=int, default=3, help="(default: 3)")
    add_common_options(parser)
    options = parser.parse_args()
    print(f"{describe_machine(options)}.\n")
    with tempfile.TemporaryDirectory() as folder:
        c = Commands(Path(folder), options)
        rows = [*c.generate(), *c.evaluate(), *c.tokenize(), *c.convert(), *c.serve()]
    print_table(["Work", "Peer", "Treadle, ms", "Peer, ms", "Speed-up"], rows)


if __name__ == "__main__":
    main()
