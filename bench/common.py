"""What the benchmarks share: options, the corpus, running a program, and Markdown tables with verdicts."""

import argparse
import math
import os
import platform
import re
import subprocess
import sys
from pathlib import Path


def add_common_options(parser: argparse.ArgumentParser) -> None:
    build = Path(__file__).resolve().parent.parent / "build"
    parser.add_argument(
        "--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores"
    )
    parser.add_argument("--build", type=Path, default=build, help="Treadle's build folder (default: build)")


def describe_machine(options: argparse.Namespace) -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{names[0] if names else platform.machine()}, {options.threads} threads"


def split_corpus(path: Path) -> tuple[str, str]:
    """The first 90% of a text's characters, and the rest."""
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        sys.exit(f"{path}: {error}")
    cut = len(text) * 9 // 10
    return text[:cut], text[cut:]


def output_of(*command: object, environment: dict[str, str] | None = None) -> str:
    """What a program prints. If it fails, so does the benchmark."""
    words = list(map(str, command))
    result = subprocess.run(words, stdout=subprocess.PIPE, text=True, env=os.environ | (environment or {}))
    if result.returncode:
        sys.exit(f"{words[0]} ended with status {result.returncode}")
    return result.stdout


def verdict(value: float, at_least: float = -math.inf, at_most: float = math.inf, form: str = ".2f") -> str:
    """The value, and whether it meets its target."""
    target = at_most if math.isfinite(at_most) else at_least
    return f"{value:{form}} ({'meets' if at_least <= value <= at_most else 'misses'} {target:{form}})"


def print_table(titles: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    for row in (titles, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print(flush=True)
