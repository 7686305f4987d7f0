"""Time to a good model: nanoGPT's CPU recipe, against `treadle train` in an eighth of its time.

Both train on the first 90% of a text and are scored on the rest, in nats a character. nanoGPT's time is that
of its steps alone. Treadle's is that of the whole command, with every choice left to its defaults.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from common import add_common_options, describe_machine, output_of, print_table, split_corpus, verdict
from workers import PYTORCH_ENVIRONMENT

SPEED_UP = 8
OVERRUN = 1.15  # how far past its time `--minutes` may go


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench quality", description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="a UTF-8 text, such as tinyshakespeare")
    add("--steps", type=int, default=2000, help="nanoGPT's (default: 2000)")
    add("--runs", type=int, default=3, help="Treadle's, each from another seed (default: 3)")
    add("--target", type=float, help="the loss to reach (default: nanoGPT's in this run)")
    add_common_options(parser)
    options = parser.parse_args()
    parts = split_corpus(options.corpus)
    print(f"{describe_machine(options)}.\n")

    def treadle(*arguments: object) -> dict[str, float]:
        output = output_of(options.build / "treadle", *arguments, "--threads", options.threads, "--json")
        return dict(json.loads(output.rstrip("\n").rpartition("\n")[2]))

    with tempfile.TemporaryDirectory() as folder:
        training, held_out = paths = Path(folder, "training.txt"), Path(folder, "held-out.txt")
        for path, text in zip(paths, parts, strict=True):
            path.write_text(text, encoding="utf-8")
        print("training nanoGPT", file=sys.stderr)
        command = [
            sys.executable,
            Path(__file__).with_name("nanogpt.py"),
            *paths,
            options.steps,
            options.threads,
        ]
        peer = json.loads(output_of(*command, environment=PYTORCH_ENVIRONMENT))
        rows = [["nanoGPT", f"{options.steps:,}", f"{peer['seconds']:.1f}", "", f"{peer['loss']:.3f}"]]

        minutes = round(peer["seconds"] / SPEED_UP / 60, 4)
        for seed in range(1, options.runs + 1):
            model = Path(folder, f"model-{seed}")
            start = time.perf_counter()
            run = treadle(
                "train",
                training,
                "--out",
                model,
                "--tokenizer",
                "bytes",
                "--minutes",
                minutes,
                "--seed",
                seed,
            )
            seconds = time.perf_counter() - start
            loss = treadle("eval", model, held_out)["loss"] * len(parts[1].encode()) / len(parts[1])
            rows.append(
                [
                    f"Treadle, --minutes {minutes} --seed {seed}",
                    f"{run['steps']:,}",
                    verdict(seconds, at_most=OVERRUN * minutes * 60, form=".1f"),
                    f"{peer['seconds'] / seconds:.1f}",
                    verdict(loss, at_most=options.target or peer["loss"], form=".3f"),
                ]
            )
    print_table(["Run", "Steps", "Seconds", "Times sooner", "Held-out loss"], rows)


if __name__ == "__main__":
    main()
