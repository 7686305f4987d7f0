"""A run that is killed, stopped or diverges loses nothing."""

import json
import random
import signal
import subprocess
import time

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from training import SMALL, contents, metrics, write_prose

RUN = [*SMALL, "--steps", 120, "--dropout", 0.1, "--accumulate", 2, "--eval-every", 20, "--save-every", 15]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_prose(tmp_path_factory.mktemp("data") / "text.txt")


@pytest.fixture(scope="module")
def unbroken(treadle, text, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    treadle("train", text, "--out", out, *RUN, "--threads", 1)
    return contents(out)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def start(treadle, *arguments, until):
    """Starts a run, and returns once it has logged that many steps or ended."""
    command = ["env", "--default-signal"]  # the tests may be running under nohup
    command += [treadle.path, "train", *map(str, arguments), "--json", "--log-every", "1"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    for _ in range(until):
        process.stdout.readline()
    return process


def test_the_thread_count_changes_no_bit(treadle, text, unbroken, out):
    treadle("train", text, "--out", out, *RUN, "--threads", 3)
    assert contents(out) == unbroken


def test_the_seed_does(treadle, text, unbroken, out):
    treadle("train", text, "--out", out, *RUN, "--seed", 1)
    assert contents(out)["model.safetensors"] != unbroken["model.safetensors"]


@pytest.mark.parametrize("seed", range(4))
def test_a_run_killed_at_any_moment_resumes_to_the_same_bits(treadle, text, unbroken, out, seed):
    chance = random.Random(seed)
    for _ in range(6):
        process = start(
            treadle,
            text,
            "--out",
            out,
            *RUN,
            "--resume",
            "--threads",
            chance.randint(1, 3),
            until=chance.choice([0, 5, 15, 20, 30]),
        )
        time.sleep(chance.random() * 0.01)
        process.kill()
        assert "treadle:" not in process.communicate()[1]
    treadle("train", text, "--out", out, *RUN, "--resume")
    assert contents(out) == unbroken


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_stops(treadle, text, tmp_path, out, number):
    endless = [*SMALL, "--steps", 10**6, "--warmup", 0, "--schedule", "constant", "--val", "none"]
    process = start(treadle, text, "--out", out, *endless, until=3)
    process.send_signal(number)
    output, errors = process.stdout.read(), process.communicate()[1]
    assert process.returncode == 130 and "--resume" in errors
    summary = json.loads(output.split("\n")[-2])
    assert summary["ending"] == "interrupted"

    whole = tmp_path / "whole"
    treadle("train", text, "--out", whole, *endless, "--steps", summary["steps"])
    assert contents(out)["model.safetensors"] == contents(whole)["model.safetensors"]
    resumed = start(treadle, text, "--out", out, "--resume", until=0)
    assert json.loads(resumed.stdout.readline())["step"] == summary["steps"] + 1
    resumed.kill()
    resumed.communicate()


def test_a_run_by_the_clock_resumes_exactly(treadle, tmp_path, out):
    text = write_prose(tmp_path / "text.txt", 100_000)
    process = start(treadle, text, "--out", out, *SMALL, "--minutes", 0.01, until=1)
    process.terminate()
    process.communicate()
    copy = tmp_path / "copy"
    copy.mkdir()
    for name, content in contents(out).items():
        (copy / name).write_bytes(content)
    treadle("train", text, "--out", out, *SMALL, "--minutes", 0.01, "--resume", "--threads", 1)
    treadle("train", text, "--out", copy, "--resume", "--threads", 2)
    assert contents(out) == contents(copy)


def test_the_checkpoint_alone_restores_the_other_files(treadle, text, unbroken, out):
    out.mkdir()
    (out / "checkpoint.safetensors").write_bytes(unbroken["checkpoint.safetensors"])
    summary = treadle.summary("train", text, "--out", out, "--resume")
    assert contents(out) == unbroken
    assert (summary["steps"], summary["loss"]) == (120, metrics(out)[-1]["loss"])


def test_a_changed_option_or_input_is_named_and_refused(treadle, text, unbroken, tmp_path, out):
    treadle("train", text, "--out", out, *RUN)
    other = write_prose(tmp_path / "other.txt", seed=1)
    changes = [("--lr", 0.5), ("--steps", 121), ("--seed", 3), ("--clip", 0), ("--arch", "gpt"),
               ("--precision", "f32"), ("--target-loss", 1), ("--val", "none"), ("--val", other)]  # fmt: skip
    for option, value in changes:
        assert option in treadle.error("train", text, "--out", out, *RUN, "--resume", option, value)
    assert "other.txt" in treadle.error("train", other, "--out", out, *RUN, "--resume")
    assert contents(out) == unbroken


def test_a_tokenizer_that_is_left_out_is_named(treadle, text, tmp_path, out):
    treadle("train", text, "--out", tmp_path / "first", *SMALL, "--steps", 1, "--vocab", 270)
    treadle("train", text, "--out", out, *SMALL, "--steps", 1, "--tokenizer", tmp_path / "first")
    assert "--tokenizer" in treadle.error("train", text, "--out", out, "--resume")


def test_a_damaged_or_newer_checkpoint_is_refused(treadle, text, unbroken, out):
    out.mkdir()
    checkpoint = out / "checkpoint.safetensors"
    checkpoint.write_bytes(unbroken[checkpoint.name][:-10])
    assert "checkpoint.safetensors" in treadle.error("train", text, "--out", out, "--resume")
    save_file({"x": np.zeros(1)}, checkpoint)
    assert "not a whole Treadle checkpoint" in treadle.error("train", text, "--out", out, "--resume")
    save_file({"x": np.zeros(1)}, checkpoint, {"treadle_checkpoint": "2"})
    assert "version 2" in treadle.error("train", text, "--out", out, "--resume")


@pytest.mark.parametrize("rate", [1e5, 1e6])
def test_divergence_keeps_the_last_good_checkpoint(treadle, text, out, rate):
    options = [
        "--optimizer",
        "sgd",
        "--clip",
        0,
        "--lr",
        rate,
        "--warmup",
        10**6,
        "--save-every",
        1,
        "--val",
        "none",
    ]
    result = treadle("train", text, "--out", out, *SMALL, "--steps", 10**6, *options, status=1)
    assert all(word in result.stderr for word in ["diverged", "--lr", "--overwrite"])
    checkpoint = load_file(out / "checkpoint.safetensors")
    assert f"checkpoint of step {checkpoint['optimizer.steps']:.0f};" in result.stderr
    assert all(np.isfinite(x).all() for x in checkpoint.values())
    assert treadle.summary("eval", out, text)["loss"] < 100


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "sgd"])
def test_a_run_that_diverges_at_once_replaces_nothing(treadle, text, unbroken, out, optimizer):
    treadle("train", text, "--out", out, *RUN)
    options = ["--optimizer", optimizer, "--lr", 1e30, "--save-every", 1, "--overwrite"]
    assert "diverged" in treadle("train", text, "--out", out, *SMALL, "--steps", 5, *options, status=1).stderr
    assert contents(out) == unbroken
