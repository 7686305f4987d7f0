"""Runs every benchmark that has a peer, one after another, as docs/performance.md reports them."""

import argparse
import subprocess
import sys
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench all", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a UTF-8 text of about a megabyte, such as tinyshakespeare")
    parser.add_argument(
        "llama", type=Path, metavar="LLAMA_FOLDER", help="of a llama.cpp built for this machine"
    )
    parser.add_argument("forks", nargs="*", type=Path, metavar="LLAMA_BENCH", help="of other builds")
    options = parser.parse_args()
    corpus, llama = options.corpus, options.llama
    runs: list[list[object]] = [
        ["training", "--peers", "eager", "compiled", "bf16", "--turns", 3, "--scaling"],
        ["quality", corpus, "--runs", 2],
        ["lora"],
        ["processes", corpus],
        ["running", llama / "llama-bench", *options.forks],
        ["serving", llama / "llama-server"],
        ["commands", corpus, llama],
        ["package", corpus],
        ["tokenizing", corpus],
        ["onnx_running"],
        ["images"],
        ["ops"],
        ["chain"],
        ["stencil"],
    ]
    failed = []
    for name, *arguments in runs:
        print(f"## {name}\n", flush=True)
        start = time.monotonic()
        if subprocess.run(
            [sys.executable, Path(__file__).with_name(f"{name}.py"), *map(str, arguments)]
        ).returncode:
            failed.append(str(name))
        print(f"That took {time.monotonic() - start:.0f} s.\n", flush=True)
    sys.exit(f"these failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
