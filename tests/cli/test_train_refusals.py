"""Bad input to `treadle train` gets one line before any work, and nothing is lost."""

import resource

import pytest

from training import SMALL, contents, own_mounts, write_prose

RUN = [*SMALL, "--steps", 2]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_prose(tmp_path / "text.txt")
    return tmp_path


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"sixteen letters.", "too short: 16 tokens"),
        (("x" * 100 + "\xe9t\xe9").encode("cp1252"), "offset 100"),
        (("x" * 100).encode("utf-16"), "iconv -f UTF-16"),
    ],
)
def test_bad_data(treadle, folder, content, words):
    if content is not None:
        (folder / "bad.txt").write_bytes(content)
    message = treadle.error("train", "bad.txt", "--out", "out", *RUN)
    assert "bad.txt" in message and words in message
    assert not (folder / "out").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--dim", 100, "--heads", 3], "100"),
        (["--heads", 4, "--kv-heads", 3], "3"),
        (["--arch", "bert"], "bert"),
        (["--stepz", 5], "--stepz"),
        (["--steps", 0], "--steps"),
        (["--steps", 5, "--minutes", 1], "only one of"),
        (["--batch", 2, "--accumulate", 3], "--accumulate"),
        (["--dropout", 1], "--dropout"),
        (["--lr", "nan"], "--lr"),
        (["--from", "base", "--layers", 2], "--layers"),
    ],
)
def test_wrong_usage(treadle, folder, options, words):
    assert words in treadle.error("train", "text.txt", "--out", "out", *options, status=2)
    assert not (folder / "out").exists()


@pytest.mark.parametrize(
    "options",
    [
        ["--layers", 1000, "--dim", 32768, "--steps", 1],
        ["--size", "small", "--context", 4000, "--batch", 500_000, "--accumulate", 1, "--steps", 1],
    ],
)
def test_a_run_too_large_for_memory(treadle, folder, options):
    assert "memory" in treadle.error("train", "text.txt", "--out", "out", *options)
    assert not (folder / "out").exists()


def refusal_with_own_mounts(treadle, setup, *arguments):
    return treadle.error(*arguments, under=own_mounts(f'{setup}; exec "$0" "$@"'))


@pytest.mark.parametrize(
    ("limit", "used", "prefix"),
    [("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")],
)
def test_a_run_too_large_for_its_cgroup(treadle, folder, limit, used, prefix):
    mock = f"""mount -t tmpfs none /sys/fs/cgroup
        echo 900000000 >/sys/fs/cgroup/{limit}
        echo 800000000 >/sys/fs/cgroup/{used}
        printf '{prefix}%s\\n' 'active_file 15000000' 'inactive_file 5000000' >/sys/fs/cgroup/memory.stat"""
    large = ["--layers", 4, "--dim", 512, "--steps", 1]
    message = refusal_with_own_mounts(treadle, mock, "train", "text.txt", "--out", "out", *large)
    assert "memory" in message and "120 MB" in message
    assert not (folder / "out").exists()


def test_a_disk_with_no_room_for_two_checkpoints(treadle, folder):
    treadle("train", "text.txt", "--out", "roomy", *RUN)
    room = (folder / "roomy" / "checkpoint.safetensors").stat().st_size * 3 // 2
    mount = f"mkdir disk; mount -t tmpfs -o size={room} none disk"
    message = refusal_with_own_mounts(treadle, mount, "train", "text.txt", "--out", "disk/out", *RUN)
    assert "disk/out" in message and "two checkpoints" in message


def test_an_output_that_holds_something_needs_overwrite(treadle, folder):
    out = folder / "out"
    out.mkdir()
    (out / "mine.txt").write_text("mine")
    message = treadle.error("train", "text.txt", "--out", out, *RUN)
    assert "mine.txt" in message and "--overwrite" in message

    treadle("train", "text.txt", "--out", out, *RUN, "--overwrite")
    first = contents(out)
    assert "--resume" in treadle.error("train", "text.txt", "--out", out, *RUN)
    assert contents(out) == first

    treadle("train", "text.txt", "--out", out, *RUN, "--arch", "gpt", "--overwrite")
    treadle("train", "text.txt", "--out", "fresh", *RUN, "--arch", "gpt")
    assert contents(out) == {**contents(folder / "fresh"), "mine.txt": b"mine"}


def test_resume_does_not_replace_a_model_that_has_no_checkpoint(treadle, folder):
    treadle("train", "text.txt", "--out", "out", *RUN)
    (folder / "out" / "checkpoint.safetensors").unlink()
    before = contents(folder / "out")
    assert "no checkpoint" in treadle.error("train", "text.txt", "--out", "out", *RUN, "--resume")
    assert contents(folder / "out") == before


def test_a_failed_overwrite_keeps_the_old_run(treadle, folder):
    treadle("train", "text.txt", "--out", "out", *RUN)
    before = contents(folder / "out")
    result = treadle(
        "train",
        "text.txt",
        "--out",
        "out",
        *RUN,
        "--seed",
        1,
        "--overwrite",
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
    )
    assert "checkpoint.safetensors" in result.stderr
    assert contents(folder / "out") == before


def test_an_output_that_is_or_holds_an_input_is_always_refused(treadle, folder):
    treadle("train", "text.txt", "--out", "base", *RUN)
    (folder / "notes").mkdir()
    write_prose(folder / "notes" / "a.txt")
    (folder / "link").symlink_to("notes")
    (folder / "links").mkdir()
    (folder / "links" / "a.txt").symlink_to("../notes/a.txt")
    for arguments in [
        ["text.txt", "--out", "text.txt"],
        ["text.txt", "--out", "."],
        ["notes", "--out", "link"],
        ["links", "--out", "notes"],
        [".", "--out", "notes"],
        ["text.txt", "--val", "notes/a.txt", "--out", "notes"],
        ["text.txt", "--from", "base", "--out", "base"],
    ]:
        assert "is or holds the input" in treadle.error("train", *arguments, "--steps", 1, "--overwrite")
    assert list(contents(folder / "notes")) == ["a.txt"]


def test_an_output_under_a_file(treadle, folder):
    (folder / "file").write_text("")
    for out in ["file", "file/out"]:
        assert "not a folder" in treadle.error("train", "text.txt", "--out", out, *RUN, "--overwrite")


def test_a_model_to_tune_that_is_missing_or_too_short(treadle):
    assert "base" in treadle.error("train", "text.txt", "--from", "base", "--out", "out")
    treadle("train", "text.txt", "--out", "base", *RUN)
    assert "--context 17" in treadle.error(
        "train", "text.txt", "--from", "base", "--out", "out", "--context", 17
    )
