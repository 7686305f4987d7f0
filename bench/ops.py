"""Times every op, from C and from Python, against the faster of NumPy and PyTorch."""

import argparse
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np

from common import add_common_options, describe_machine, output_of, print_table, verdict
from ops_cases import Case, all_cases
from workers import PYTORCH_ENVIRONMENT

PEERS = ("numpy", "torch")
SMALL = 16  # elements
SIDES = ("c", "python", *PEERS)
TOLERANCES = defaultdict(lambda: 1e-4, f16=4e-3, bf16=3e-2, f64=1e-7)  # shares of the largest magnitude

Times = dict[str, float]  # seconds a call, by side


class Side:
    """A worker process. It is stopped between its turns, since idle threads spin."""

    def __init__(self, name: str, options: argparse.Namespace, folder: Path) -> None:
        script = [sys.executable, Path(__file__).with_name("ops_worker.py"), name]
        command = [options.build / "bench" / "treadle_ops"] if name == "c" else script
        threads = str(options.threads)
        settings = PYTORCH_ENVIRONMENT | {"OMP_NUM_THREADS": threads} if name in PEERS else {}
        self.process = subprocess.Popen(
            [*command, threads],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | settings,
        )
        self.name, self.folder, self.seconds = name, folder, options.milliseconds / 1000
        self.result_file = folder / f"{name}.npy"

    def code(self, case: Case) -> str | None:
        """How this side calls the op, if it can."""
        numpy = None if case.dtype == "bf16" else case.op.numpy
        return {"c": case.op.name, "python": case.op.python, "numpy": numpy, "torch": case.op.torch}[
            self.name
        ]

    def turn(self, case: Case, saves: bool = False) -> list[float]:
        assert self.process.stdout
        operands = [operand.describe(self.folder) for operand in case.operands]
        seconds = 0 if saves else self.seconds / (1 if case.elements > 100_000 else 8)
        fields = [self.code(case), case.axis, self.result_file if saves else "-", seconds, *operands]
        self.process.send_signal(signal.SIGCONT)
        print(*fields, sep="\t", file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"{case.name}: the {self.name} side ended with status {self.process.wait()}")
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        return list(map(float, answer.split()))

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def open_sides(names: Sequence[str], options: argparse.Namespace) -> Iterator[list[Side]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sides = [stack.enter_context(closing(Side(name, options, folder))) for name in names]
        for side in sides:  # so that none is still starting while another is timed
            side.turn(next(all_cases({"add": 2}, (4, 4))))
        yield sides


def agree(case: Case, ours: Path, theirs: Path) -> bool:
    """Whether two results are the same to rounding, or if random, have about the same mean and spread."""
    x, y = np.load(ours, mmap_mode="r"), np.load(theirs, mmap_mode="r")
    if x.shape != y.shape:
        return False
    if case.op.random:
        return bool(x.size < 1000 or max(abs(x.mean() - y.mean()), abs(x.std() - y.std())) < 0.1 * y.std())
    if np.array_equal(x, y):
        return True
    tolerance = max(TOLERANCES[case.dtype], 1e-6 if x.dtype == np.float32 else 0)
    return bool(x.dtype.kind == "f" and np.abs(x - y).max() <= tolerance * max(np.abs(y).max(), 1))


def measure(case: Case, sides: list[Side], rounds: int) -> Times:
    """The sides take turns, after one that checks their results. A peer that takes twice as long as the other
    then gets only one more, and so does Python unless the case is small."""
    sides = [side for side in sides if side.code(case)]
    reference = next(side for side in sides if side.name in PEERS)
    checked = [side for side in sides if side.name not in PEERS]
    for side in (reference, *checked):
        side.turn(case, saves=True)
        if side is not reference and not agree(case, side.result_file, reference.result_file):
            sys.exit(f"{case.name}: the {side.name} side's result is not {reference.name}'s")

    samples = {side.name: side.turn(case) for side in sides}
    limit = 2 * min(max(samples[name]) for name in PEERS if name in samples)
    sides = [side for side in sides if side in checked or min(samples[side.name]) < limit]
    sides = [side for side in sides if side.name != "python" or case.elements <= SMALL]
    for side in sides * (rounds - 1):
        samples[side.name] += side.turn(case)
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def speedup(times: Times, side: str = "c") -> float:
    return min(times[name] for name in PEERS if name in times) / times[side]


def print_cases(results: list[tuple[Case, Times]]) -> None:
    rows = [
        [
            case.name,
            *(f"{times[name] * 1e6:.3f}" if name in times else "" for name in SIDES),
            f"{speedup(times):.2f}",
        ]
        for case, times in results
    ]
    print_table(["Case", *(f"{name}, µs" for name in SIDES), "Speedup from C"], rows)


def print_summary(results: list[tuple[Case, Times]]) -> None:
    groups = defaultdict(list)
    for case, times in results:
        groups[case.layout if case.layout.isalpha() else "products"].append(times)
    groups["all"] = [times for _, times in results]
    rows = []
    for name, group in groups.items():
        ratios = list(map(speedup, group))
        from_python = statistics.geometric_mean(speedup(times, "python") for times in group)
        mean = verdict(statistics.geometric_mean(ratios), at_least=1.5)
        rows.append(
            [
                name,
                str(len(group)),
                mean,
                verdict(min(ratios), at_least=0.9),
                str(sum(r < 0.9 for r in ratios)),
                f"{from_python:.2f}",
            ]
        )
    print_table(["Layout", "Cases", "Geometric mean", "Worst", "Under 0.9", "Mean from Python"], rows)

    for case, times in results:
        if case.name == "add f32 small":
            print("One add of 16 floats from C, ns:", verdict(times["c"] * 1e9, at_most=100, form=".0f"))
    added = {
        case.name: (times["python"] - times["c"]) * 1e6 for case, times in results if case.elements <= SMALL
    }
    if added:
        worst = max(added, key=lambda name: added[name])
        print(f"Python adds to a small call, µs: median {statistics.median(added.values()):.2f},", end=" ")
        print(f"worst {verdict(added[worst], at_most=3)} in {worst}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "filter", nargs="?", default="", help="a regular expression, such as '^sum f32 (small|large)'"
    )
    parser.add_argument("--large", type=int, nargs=2, default=[1000, 1200], metavar=("ROWS", "COLUMNS"))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side, of three batches each")
    parser.add_argument("--milliseconds", type=float, default=2, help="of the last warm-up in a turn")
    parser.add_argument("--all", action="store_true", help="list every case, not only those under 0.9")
    add_common_options(parser)
    return parser.parse_args()


def find_cases(options: argparse.Namespace) -> list[Case]:
    listing = output_of(options.build / "bench" / "treadle_ops").splitlines()
    arities = {name: int(arity) for name, arity in map(str.split, listing)}
    cases = [
        case for case in all_cases(arities, tuple(options.large)) if re.search(options.filter, case.name)
    ]
    return cases or sys.exit(f"no case matches {options.filter}")


def main() -> None:
    options = parse_options()
    cases = find_cases(options)
    print(f"{describe_machine(options)}, {len(cases)} cases\n", flush=True)
    with open_sides(SIDES, options) as sides:
        results = [(case, measure(case, sides, options.rounds)) for case in cases]
    print_cases([result for result in results if options.all or speedup(result[1]) < 0.9])
    print_summary(results)


if __name__ == "__main__":
    main()
