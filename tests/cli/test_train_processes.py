"""Training under mpirun, on this machine's loopback."""

import fcntl
import os
import random
import select
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from training import SMALL, chat, contents, metrics, own_mounts, write_prose, write_records

RUN = [*SMALL, "--steps", 40, "--precision", "f32", "--log-every", 1, "--eval-every", 10, "--save-every", 7]

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
for setting in (
    "btl self,tcp",
    "pml ob1",
    "btl_tcp_if_include lo",
    "oob_tcp_if_include lo",
    "mpi_yield_when_idle 1",
):
    MPIRUN += ["--mca", *setting.split()]


def launcher(count):
    return [*MPIRUN, "-n", str(count)]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_prose(tmp_path_factory.mktemp("data") / "text.txt")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@contextmanager
def running(treadle, folder, *arguments, until):
    """Starts two processes, and yields mpirun and their ids once that many steps are logged.

    They print to a pipe of one page, and not through mpirun, so they cannot finish in the meantime.
    """
    pipe = folder / "steps"
    os.mkfifo(pipe)
    redirected = ["sh", "-c", 'exec "$@" > "$0"', pipe, treadle.path, "train", *map(str, arguments)]
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as steps:
        fcntl.fcntl(steps, fcntl.F_SETPIPE_SZ, 4096)
        job = subprocess.Popen(
            [*launcher(2), *redirected], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        assert select.select([steps], [], [], 300)[0]
        os.set_blocking(steps.fileno(), True)
        for _ in range(until):
            assert steps.readline(), job.stderr.read()
        children = (task / "children" for task in Path(f"/proc/{job.pid}/task").iterdir())
        yield job, sorted(int(child) for listed in children for child in listed.read_text().split())
        steps.read()
    pipe.unlink()


def assert_same_course(ours, theirs):
    for field in ("step", "loss", "grad_norm", "val_loss"):
        found, expected = ([line.get(field, 0) for line in metrics(folder)] for folder in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4 * (field == "grad_norm"))


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (2, ["--optimizer", "adamw", "--vocab", 280]),
        (2, ["--optimizer", "muon", "--batch", 7, "--accumulate", 3]),
        (3, ["--optimizer", "sgd", "--batch", 2]),  # one has no row
    ],
)
def test_several_processes_give_the_losses_of_one(treadle, text, tmp_path, out, count, options):
    alone = treadle.lines("train", text, "--out", tmp_path / "alone", *RUN, *options)
    together = treadle.lines("train", text, "--out", out, *RUN, *options, under=launcher(count))
    assert len(together) == len(alone) and together[-1]["tokens"] == alone[-1]["tokens"]
    assert_same_course(out, tmp_path / "alone")


def test_a_job_that_loses_a_process_ends_and_resumes_to_the_same_bits(treadle, text, tmp_path, out):
    options = [*RUN, "--steps", 300, "--eval-every", 50, "--dropout", 0.1, "--resume", "--json"]
    options += ["--batch", 7]  # in uneven shares
    treadle("train", text, "--out", tmp_path / "whole", *options, under=launcher(2))
    chance = random.Random(0)
    for rank in (1, 0):
        steps = chance.randint(10, 30)
        with running(treadle, tmp_path, text, "--out", out, *options, until=steps) as (job, processes):
            time.sleep(chance.random() * 0.005)
            os.kill(processes[rank], signal.SIGKILL)
        job.communicate(timeout=60)
        assert job.returncode != 0
    treadle("train", text, "--out", out, *options, under=launcher(2))
    assert contents(out) == contents(tmp_path / "whole")


@pytest.mark.parametrize(("rank", "then"), [(0, 1), (1, 3)])
def test_a_signal_to_either_saves_and_any_number_resume(treadle, text, tmp_path, out, rank, then):
    options = [*RUN, "--steps", 400, "--eval-every", 100, "--optimizer", "sgd", "--json"]
    with running(treadle, tmp_path, text, "--out", out, *options, until=1) as (job, processes):
        os.kill(processes[rank], signal.SIGTERM)
    errors = job.communicate(timeout=60)[1]
    assert job.returncode == 130 and errors.count("--resume") == 1
    treadle("train", text, "--out", out, "--resume", under=launcher(then))
    treadle("train", text, "--out", tmp_path / "alone", *options)
    assert_same_course(out, tmp_path / "alone")


def test_a_run_by_the_clock_follows_the_first_process(treadle, tmp_path, out):
    text = write_prose(tmp_path / "text.txt", 100_000)
    summary = treadle.summary("train", text, "--out", out, "--minutes", 0.02, under=launcher(2))
    assert summary["ending"] in ("completed", "overfitting") and summary["steps"] == metrics(out)[-1]["step"]
    assert all(np.isfinite(x).all() for x in load_file(out / "model.safetensors").values())


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (["other.txt"], "process 1: it differs from process 0 in its data"),
        (["text.txt", "--lr", "0.5"], "process 1: it differs from process 0 in its options"),
        (["missing.txt"], "process 1: missing.txt"),
    ],
)
def test_one_process_fails_them_all_with_one_message(treadle, tmp_path, out, second, words):
    write_prose(tmp_path / "text.txt")
    write_prose(tmp_path / "other.txt", seed=1)
    common = ["train", "--out", out, *RUN]
    arguments = [*common, "text.txt", ":", "-n", 1, treadle.path, *common, *second]
    errors = treadle(*arguments, under=launcher(1), status=1, cwd=tmp_path).stderr
    assert errors.count("treadle:") == 1 and words in errors and not out.exists()


def test_divergence_ends_them_all(treadle, text, out):
    errors = treadle("train", text, "--out", out, *RUN, "--lr", 1e9, under=launcher(2), status=1).stderr
    assert errors.count("training diverged") == 1


def test_processes_that_mpi_did_not_join_are_refused(treadle, text, out):
    environment = os.environ | {
        "SLURM_STEP_NUM_TASKS": "2",
        "OMPI_MCA_ess_singleton_isolated": "1",
        "OMPI_MCA_btl": "self",
    }
    assert "MPI joined 1" in treadle("train", text, "--out", out, *RUN, status=1, env=environment).stderr


def test_an_adapter_on_records_agrees_with_one_process(treadle, text, tmp_path):
    base, exact = tmp_path / "base", ["--precision", "f32", "--threads", 1]
    treadle("train", text, "--out", base, "--layers", 1, "--dim", 16, "--context", 96, "--steps", 1, *exact)
    data = write_records(tmp_path / "chats.jsonl", [chat("Hi", "y" * i) for i in range(1, 41)])
    command = ["train", data, "--from", base, "--lora", 2, "--steps", 4, "--batch", 3, *exact]
    treadle(*command, "--out", tmp_path / "one")
    treadle(*command, "--out", tmp_path / "two", under=launcher(2))
    for one, two in zip(metrics(tmp_path / "one"), metrics(tmp_path / "two"), strict=True):
        assert two == pytest.approx(one, rel=1e-4)
    assert "val_loss" in two


def test_the_processes_of_a_machine_share_its_memory(treadle, text, out):
    limited = own_mounts("""mount -t tmpfs none /sys/fs/cgroup; echo 121000000 >/sys/fs/cgroup/memory.max
        exec "$0" "$@" """)
    run = ["train", text, "--out", out, *SMALL, "--dim", 512, "--ffn", 1536, "--steps", 1, "--dry-run"]
    treadle(*run, under=limited)
    assert "than the 60 MB available" in treadle(*run, under=[*limited, *launcher(2)], status=1).stderr
