"""Where train and convert may write, and what they do when the disk there is full."""

import os
import select
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from training import SMALL, contents, own_mounts, write_prose


@pytest.fixture(scope="module")
def home(treadle, tmp_path_factory):
    home = tmp_path_factory.mktemp("outputs")
    treadle("train", write_prose(home / "text.txt"), "--out", home / "model", *SMALL, "--steps", 1)
    return home


def writer(name, home, out):
    if name == "train":
        return ["train", home / "text.txt", "--out", out, *SMALL, "--steps", 2, "--threads", 1]
    return ["convert", home / "model", out, "--threads", 1]


@contextmanager
def held(treadle, arguments):
    """Holds a command at its first line of progress, which meets a full pipe, and then lets it end."""
    ours, theirs = os.pipe2(os.O_NONBLOCK)
    while select.select([], [theirs], [], 0)[1]:
        os.write(theirs, bytes(4096))
    os.set_blocking(ours, True)
    os.set_blocking(theirs, True)
    process = subprocess.Popen([treadle.path, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=theirs)
    os.close(theirs)
    try:
        while f" {process.pid} " not in Path("/proc/locks").read_text():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.01)
        yield
    finally:
        with open(ours, "rb") as pipe:
            pipe.read()
        process.wait()
    assert process.returncode == 0


@pytest.mark.parametrize("first", ["train", "convert"])
def test_two_runs_cannot_share_a_folder(treadle, home, tmp_path, first):
    out, alone = tmp_path / "out", tmp_path / "alone"
    with held(treadle, writer(first, home, out)):
        for second in ["train", "convert"]:
            assert "in use by another run" in treadle.error(*writer(second, home, out), "--overwrite")
    treadle(*writer(first, home, alone))
    assert contents(out) == contents(alone)


def test_two_conversions_share_a_folder_but_not_a_file(treadle, home, tmp_path):
    arguments = writer("convert", home, tmp_path / "a.gguf")
    with held(treadle, arguments):
        assert "a.gguf: in use by another run" in treadle.error(*arguments, "--type", "f16")
        treadle(*writer("convert", home, tmp_path / "b.gguf"))
    assert contents(tmp_path) == dict.fromkeys(["a.gguf", "b.gguf"], (tmp_path / "b.gguf").read_bytes())


@pytest.mark.parametrize("name", ["train", "convert"])
@pytest.mark.parametrize("below", ["", "/", "/deeper/model.gguf"])
def test_a_link_that_leads_nowhere_is_named(treadle, home, tmp_path, name, below):
    (tmp_path / "link").symlink_to("unmounted/models")
    message = treadle.error(*writer(name, home, f"{tmp_path}/link{below}"))
    assert "link: it is a link to unmounted/models, which does not exist" in message


@pytest.mark.parametrize("out", ["model", "model.gguf"])
def test_a_disk_that_really_fills_keeps_the_earlier_model(treadle, home, tmp_path, out):
    treadle("convert", home / "model", tmp_path / "earlier" / out, "--type", "f16")
    (tmp_path / "disk").mkdir()
    script = """mount -t tmpfs -o size=64k none disk; cp -r earlier/. disk
        cat /dev/zero >disk/filler || truncate -s -8192 disk/filler
        "$0" "$@" || { rm disk/filler; diff -r earlier disk; }"""
    arguments = writer("convert", home, f"disk/{out}")
    errors = treadle(*arguments, "--overwrite", under=own_mounts(script), cwd=tmp_path).stderr
    assert errors.endswith("cannot write: No space left on device\n")
