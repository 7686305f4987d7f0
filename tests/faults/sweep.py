"""Fails each allocation and each call on a file in turn, fills the disk, and kills, in every scenario."""

import argparse
import os
import random
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "cli"))
from scenarios import make_scenarios
from trials import FAULTS, Trials, read_tree

EXHAUSTION_STEP = 17  # allocations between the moments at which memory ends for good
DISK_SIZES = 100
RANDOM_KILLS = 200  # each is followed by up to two more, as the work is taken up again


def moments(fault, trials, chance):
    """Each is the arguments of Trials.check, after the fault."""
    clean, writes = trials.clean, trials.after != trials.before
    if fault == "kill anywhere" and writes:
        events = range(clean.allocations + clean.calls)
        return [chance.choices(events, k=chance.randint(1, 3)) for _ in range(RANDOM_KILLS)]
    places = {
        "allocation": range(clean.allocations),
        "exhaustion": range(0, clean.allocations, EXHAUSTION_STEP),
        "call": range(clean.calls),
        "full disk": range(0, clean.bytes, clean.bytes // DISK_SIZES | 1),
        "kill": range(clean.calls * writes),
        "termination": range(clean.calls * writes),
    }
    return [[at] for at in places.get(fault, [])]


def sweep(build, names=(), faults=(), most=None, seed=0):
    """Yields each trial's scenario and fault, and what was wrong or None. `most` is for each such pair."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as scratch:
        inputs, folder = Path(scratch, "inputs"), Path(scratch, "work")
        folder.mkdir()
        scenarios = make_scenarios(build, inputs)
        originals = read_tree(inputs)
        for name in names or scenarios:
            with closing(Trials(build / "tests/faults/fault_injector.so", scenarios[name], folder)) as trials:
                for fault in (f for f in scenarios[name].faults if f in (faults or FAULTS)):
                    chance = random.Random(f"{seed} {name} {fault}")
                    every = moments(fault, trials, chance)
                    for moment in chance.sample(every, most) if most and most < len(every) else every:
                        yield name, fault, finding(trials, fault, moment)
            assert read_tree(inputs) == originals, f"{name} changed its inputs"


def finding(trials, fault, moment):
    try:
        return trials.check(fault, *moment)
    except AssertionError as error:
        return f"at {moment}, {error}\n{trials.run(fault, moment[0], traced=True).errors}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build's folder")
    parser.add_argument("scenario", nargs="*", help="from scenarios.py (default: all)")
    parser.add_argument("--fault", action="append", choices=list(FAULTS)[1:], help="only this kind")
    parser.add_argument("--most", type=int, help="draw this many of each kind for each scenario")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_intermixed_args()
    counts, findings = Counter(), 0
    for name, fault, wrong in sweep(
        given.build.resolve(), given.scenario, given.fault, given.most, given.seed
    ):
        counts.update([(name, fault), ("all", fault)])
        if wrong:
            findings += 1
            print(f"{name}, {fault} {wrong}", file=sys.stderr)
    faults = list(FAULTS)[1:]
    print("| Scenario |", " | ".join(faults), "|\n|---|" + "--:|" * len(faults))
    for name in [*dict.fromkeys(name for name, _ in counts if name != "all"), "all"]:
        print(f"| {name} |", " | ".join(f"{counts[name, fault]:,}" for fault in faults), "|")
    print(f"\n{findings} ended wrongly.")
    return findings > 0


if __name__ == "__main__":
    sys.exit(main())
