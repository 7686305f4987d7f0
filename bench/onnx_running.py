"""Times MiniLM, MobileNetV2, ResNet-18 and GPT-2 in Treadle and in ONNX Runtime, on the same files.

Each side runs in its own process, in turns, and a figure is its best round's. Warm runs go through both
Python packages. From a cold start, `treadle run` stands against a Python process, with and without imports.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from common import add_common_options, describe_machine, output_of, print_table, verdict
from onnx_exports import SUBJECTS

SIDES = ["treadle", "onnxruntime"]
WARM_TARGET, COLD_TARGET = 1, 3


def timed(*command: object, environment: dict[str, str] | None = None) -> tuple[float, str]:
    start = time.perf_counter()
    printed = output_of(*command, environment=environment)
    return time.perf_counter() - start, printed


def work(
    side: str, model: Path, seconds: float, files: list[Path], options: argparse.Namespace
) -> list[float]:
    """The whole process's seconds, and then those that it printed."""
    worker = Path(__file__).with_name("onnx_worker.py")
    environment = {"PYTHONPATH": str(options.build / "python"), "OPENBLAS_NUM_THREADS": "1"}
    whole, printed = timed(
        sys.executable, worker, side, model, options.threads, seconds, *files, environment=environment
    )
    return [whole, *map(float, printed.split())]


def warm_rows(name: str, model: Path, files: list[Path], options: argparse.Namespace) -> list[list[str]]:
    rounds = [
        [work(side, model, options.seconds, files, options)[2:] for side in SIDES]
        for _ in range(options.rounds)
    ]
    return [
        [
            name,
            f"{batch} x {size}",
            f"{ours * 1e3:.2f}",
            f"{theirs * 1e3:.2f}",
            verdict(theirs / ours, WARM_TARGET),
        ]
        for (batch, size), ours, theirs in zip(SUBJECTS[name].timed, *np.min(rounds, axis=0), strict=True)
    ]


def cold_row(name: str, model: Path, file: Path, options: argparse.Namespace) -> list[str]:
    command = [options.build / "treadle", "run", model, "--threads", options.threads]
    for port, values in np.load(file).items():
        np.save(path := file.with_name(f"{port}.npy"), values)
        command.append(f"{port}={path}")
    command += ["--out", file.with_name("out"), "--overwrite"]
    rounds = [[timed(*command)[0], *work(SIDES[1], model, 0, [file], options)] for _ in range(options.rounds)]
    ours, whole, bare = np.min(rounds, axis=0)
    times = [f"{seconds * 1e3:.0f}" for seconds in (ours, whole, bare)]
    return [name, *times, verdict(whole / ours, COLD_TARGET), f"{bare / ours:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench onnx", description=__doc__)
    parser.add_argument("names", nargs="*", default=[*SUBJECTS], metavar="MODEL", help=", ".join(SUBJECTS))
    parser.add_argument("--torchscript", action="store_true", help="export with PyTorch's older exporter")
    parser.add_argument("--seconds", type=float, default=1, help="for each warm figure (default: 1)")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    add_common_options(parser)
    options = parser.parse_args()
    if unknown := set(options.names) - set(SUBJECTS):
        parser.error(f"there is no model {min(unknown)}")

    warm, cold = [], []
    for name in options.names:
        subject = SUBJECTS[name]
        model = subject.path(not options.torchscript)
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder) / f"{i}.npz" for i in range(len(subject.timed))]
            for file, size in zip(files, subject.timed, strict=True):
                np.savez(file, allow_pickle=False, **subject.inputs(*size))
            warm += warm_rows(name, model, files, options)
            cold.append(cold_row(name, model, files[0], options))
    print(f"{describe_machine(options)}\n")
    print_table(["Model", "Batch x size", "Treadle, ms", "ONNX Runtime, ms", "Speed-up"], warm)
    titles = [
        "First result",
        "Treadle, ms",
        "ONNX Runtime, ms",
        "Less its imports",
        "Speed-up",
        "Less imports",
    ]
    print_table(titles, cold)


if __name__ == "__main__":
    main()
