"""Runs a command under injector.c, and judges how it ended and what it left."""

import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from collections import namedtuple
from pathlib import Path
from xml.etree import ElementTree

import safetensors

# Each fault, with the words that must name its cause. Those with none are signals.
FAULTS = {
    "none": None,
    "allocation": "out of memory|Cannot allocate memory|memory exhausted",  # the Nth fails
    "exhaustion": "out of memory|Cannot allocate memory|memory exhausted",  # and so do all after it
    "call": "Input/output error",  # the Nth call on a file fails
    "full disk": "No space left on device",  # after N bytes
    "kill": None,  # SIGKILL at the Nth call on a file
    "termination": None,  # SIGTERM there
    "kill anywhere": None,  # SIGKILL at the Nth allocation or call
}
Outcome = namedtuple(
    "Outcome", "status allocations calls bytes blocks descriptors struck struck_json_c output errors"
)
MARKS = {"config.json", "adapter_config.json"}  # a folder with neither is no model
RUN_FILES = ("checkpoint.safetensors", "metrics.jsonl", "loss.svg")


class Program:
    """A command that has been loaded once, and is forked for each run."""

    def __init__(self, injector, command, folder):
        self.channel, theirs = socket.socketpair()
        self.streams = [tempfile.TemporaryFile("a+b", 0, dir=folder.parent) for _ in range(2)]  # noqa: SIM115
        environment = os.environ | {"LD_PRELOAD": str(injector), "LD_BIND_NOW": "1"}
        with theirs:
            self.process = subprocess.Popen(
                command,
                stdin=theirs,
                stdout=self.streams[0],
                stderr=self.streams[1],
                cwd=folder,
                env=environment,
            )

    def run(self, fault="none", at=0, traced=False):
        self.channel.sendall(struct.pack("3q", list(FAULTS).index(fault), at, traced))
        numbers = struct.unpack("8q", self.channel.recv(64, socket.MSG_WAITALL))
        texts = []
        for stream in self.streams:
            stream.seek(0)
            texts.append(stream.read().decode(errors="replace"))
            stream.truncate(0)
            stream.seek(0)
        return Outcome(*numbers, re.sub(r'"\w*second\w*":[^,}]*', "", texts[0]), texts[1])

    def close(self):
        for each in (self.channel, *self.streams):
            each.close()
        self.process.wait()


def read_tree(folder):
    """The bytes of each file under it, by its relative path."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {path[len(str(folder)) + 1 :]: Path(path).read_bytes() for path in paths}


def write_tree(folder, tree):
    for entry in folder.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    for name, content in tree.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def is_temporary(name):
    return name.endswith(".treadle-partial")


def differences(tree, other):
    return sorted(name for name in tree | other if tree.get(name) != other.get(name))


def model_in(tree):
    """The weights in `out`, and the other files that a loader would read with them."""
    files = {n[4:]: x for n, x in tree.items() if n.startswith("out/") and not n.endswith(RUN_FILES)}
    weights = {n: x for n, x in files.items() if n.endswith(".safetensors")}
    return weights, {n: x for n, x in files.items() if n not in weights and not is_temporary(n)}


class Trials:
    """Faults for one scenario, each from the same files in `folder`. A wrong ending is an AssertionError."""

    def __init__(self, injector, scenario, folder):
        self.scenario, self.folder, self.before = scenario, folder, scenario.before
        self.program, self.again = (Program(injector, c, folder) for c in (scenario.command, scenario.again))
        write_tree(folder, self.before)
        self.clean = self.program.run()
        assert self.clean.status == 0, self.clean.errors
        self.after = self.left = read_tree(folder)
        self.judged = set()

    def close(self):
        self.program.close()
        self.again.close()

    def run(self, fault, at, traced=False):
        if self.left != self.before or (not self.before and os.listdir(self.folder)):
            write_tree(self.folder, self.before)
        outcome = self.program.run(fault, at, traced)
        self.left = read_tree(self.folder)
        return outcome

    def check(self, fault, at, *later):
        """`later` are the moments of further kills, one for each attempt to finish the work."""
        outcome = self.run(fault, at)
        if outcome.status == 0:
            assert outcome.output == self.clean.output, "it succeeded with other output"
            assert self.left == self.after, f"it succeeded with other {differences(self.left, self.after)}"
        elif FAULTS[fault]:
            self.check_error(fault, outcome)
        else:
            endings = (130, -signal.SIGTERM) if fault == "termination" else (-signal.SIGKILL,)
            assert outcome.status in endings, f"it ended with {outcome.status}"
        if FAULTS[fault]:
            self.check_leaks(outcome)
        for moment in later:
            self.check_files()
            assert self.finisher().run(fault, moment).status in (0, -signal.SIGKILL), "it could not go on"
            self.left = read_tree(self.folder)
        if (state := hash(frozenset(self.left.items()))) not in self.judged:
            self.judged.add(state)
            self.check_files()
            self.check_recovery()

    def check_error(self, fault, outcome):
        assert outcome.status == 1, f"it ended with {outcome.status}"
        assert re.search(FAULTS[fault], outcome.errors.rstrip().rpartition("\n")[2]), "its error is unclear"
        assert not any(map(is_temporary, self.left)), "it left a temporary"
        assert not self.scenario.retries or fault in ("exhaustion", "full disk"), "its second try failed"

    def check_leaks(self, outcome):
        if outcome.errors.endswith(("treadle: out of memory\n", "memory exhausted.\n")):
            return  # the command and popt exit on the spot when an allocation of their own fails
        # json-c 0.16 loses its copy of a key when an object's table cannot grow.
        assert outcome.blocks <= self.clean.blocks + outcome.struck_json_c, "it leaked memory"
        assert outcome.descriptors == 0, "it left a file open"

    def check_files(self):
        """Each file is whole, none is lost, and the folder does not pass for a model that it never held."""
        for name in filter(lambda name: not is_temporary(name), self.left):
            if self.left[name] not in (self.before.get(name), self.after.get(name)):
                assert self.scenario.trains, f"{name} is neither the old one nor the new"
                check_snapshot(name, self.left[name])
        (old_weights, old), (_, new), (weights, rest) = map(model_in, (self.before, self.after, self.left))
        for name in self.before.keys() & self.after.keys() - self.left.keys():
            assert name[4:] in MARKS and old != new, f"{name} is lost"
        if MARKS & rest.keys() and (weights, rest) != (old_weights, old):
            is_new = rest == new and weights.keys() == model_in(self.after)[0].keys()
            assert is_new and (old == new or weights != old_weights), "two models are mixed"

    def finisher(self):
        checkpoint = "out/checkpoint.safetensors"
        has_begun = not self.scenario.trains or self.left.get(checkpoint) != self.before.get(checkpoint)
        return self.again if has_begun else self.program

    def check_recovery(self):
        outcome = self.finisher().run()
        self.left = read_tree(self.folder)
        assert outcome.status == 0, f"it could not go on: {outcome.errors}"
        assert self.left == self.after, f"it went on to other {differences(self.left, self.after)}"


def check_snapshot(name, content):
    """One of a run's files, as it was at some step. Only the log's last line may be torn."""
    try:
        if name.endswith(".safetensors"):
            safetensors.deserialize(content)
        elif name.endswith(".svg"):
            ElementTree.fromstring(content)
        else:
            assert name.endswith("metrics.jsonl"), f"{name} is neither the old one nor the new"
            list(map(json.loads, content.split(b"\n")[:-1]))
    except (safetensors.SafetensorError, ElementTree.ParseError, ValueError) as error:
        raise AssertionError(f"{name} is not whole") from error
