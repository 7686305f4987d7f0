"""What `treadle train` reads, prints and leaves behind."""

import math
import random
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import load_file

from training import SMALL, contents, metrics, prose, write_prose


@pytest.fixture
def text(tmp_path):
    return write_prose(tmp_path / "text.txt")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("arch", ["llama", "gpt", "deepseek"])
def test_each_family_learns_and_reports_the_saved_model(treadle, text, out, tmp_path, arch):
    *steps, summary = treadle.lines(
        "train", text, "--out", out, *SMALL, "--arch", arch, "--steps", 150, "--eval-every", 50
    )
    assert [line["step"] for line in steps] == list(range(1, 151))
    assert steps == metrics(out)
    assert steps[0]["loss"] == pytest.approx(math.log(257), abs=0.2)
    assert summary["loss"] == steps[-1]["loss"] < 2.5
    assert (summary["steps"], summary["tokens"]) == (150, 150 * 4 * 16)
    assert summary["tokens_per_second"] >= summary["tokens"] / summary["seconds"]
    assert summary["sample"]

    tail = tmp_path / "tail.txt"
    tail.write_bytes(text.read_bytes()[-400:])
    assert summary["data"]["val_tokens"] == 400
    assert treadle.summary("eval", out, tail)["loss"] == pytest.approx(summary["val_loss"], abs=1e-6)


def test_the_folder_holds_the_best_model_and_the_latest_checkpoint(treadle, text, out, tmp_path):
    unlike = tmp_path / "unlike.txt"
    unlike.write_text("0123456789" * 10)
    *steps, summary = treadle.lines(
        "train",
        text,
        "--out",
        out,
        *SMALL,
        "--steps",
        40,
        "--val",
        unlike,
        "--eval-every",
        10,
        "--log-every",
        20,
    )
    assert [line["step"] for line in steps] == [10, 20, 30, 40]
    best = min(steps, key=lambda line: line["val_loss"])
    assert summary["model_step"] == best["step"] < 40
    assert (
        summary["val_loss"]
        == best["val_loss"]
        == pytest.approx(treadle.summary("eval", out, unlike)["loss"], abs=1e-6)
    )
    assert load_file(out / "checkpoint.safetensors")["optimizer.steps"] == 40

    curve = ElementTree.parse(out / "loss.svg").getroot()
    assert len(curve.findall("{*}circle")) == len(curve.find("{*}polyline").get("points").split()) == 4


def test_people_get_an_outlook_progress_and_a_sample(treadle, text, out):
    result = treadle("train", text, "--out", out, *SMALL, "--steps", 5)
    labels = [line.split(" ")[0] for line in result.stdout.split("\n")]
    assert labels[:8] == ["Model", "Data", "Training", "Expected", "Trained", "Saved", "", "Sample"]
    assert "step 5/5" in result.stderr and "tokens/s" in result.stderr
    assert "\x1b" not in result.stderr and "\r" not in result.stderr


def test_a_dry_run_writes_nothing(treadle, text, out):
    summary = treadle.summary(
        "train", text, "--out", out, *SMALL, "--epochs", 2, "--val", "none", "--dry-run"
    )
    assert summary["steps"] == math.ceil(2 * (7999 // 16) / 4)
    assert summary["expected_seconds"] > 0 and summary["expected_memory_bytes"] > 4 * summary["parameters"]
    assert not out.exists()


def test_the_same_text_gives_the_same_model_however_it_arrives(treadle, text, tmp_path):
    def train(name, data, **options):
        treadle("train", data, "--out", tmp_path / name, *SMALL, "--steps", 5, **options)
        return contents(tmp_path / name)

    windows = tmp_path / "windows.txt"
    windows.write_bytes(b"\xef\xbb\xbf" + text.read_bytes().replace(b"\n", b"\r\n"))
    notes = tmp_path / "notes"
    (notes / ".git").mkdir(parents=True)
    (notes / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    (notes / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (notes / "picture.png").write_bytes(b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(500))
    write_prose(notes / "text.txt")

    expected = train("plain", text)
    assert train("windows", windows) == expected
    assert train("piped", "/dev/stdin", input=text.read_text()) == expected
    assert train("notes/model", notes) == expected
    result = treadle("train", notes, "--out", tmp_path / "again", *SMALL, "--steps", 5, "--dry-run")
    assert "2 hidden entries, 1 binary file, 1 model folder" in result.stdout


def test_editing_the_data_during_a_run_changes_nothing(treadle, text, tmp_path, out):
    command = ["train", text, *SMALL, "--steps", 1500, "--log-every", 1, "--json", "--threads", 1, "--out"]
    treadle(*command, tmp_path / "undisturbed")
    with subprocess.Popen([treadle.path, *map(str, command), out], stdout=subprocess.PIPE) as process:
        process.stdout.readline()  # the rest is more than a pipe holds, so the run cannot have ended
        write_prose(text, seed=1)
        process.communicate()
    assert contents(out) == contents(tmp_path / "undisturbed")


def test_one_window_is_enough_and_its_first_loss_is_evals(treadle, out, tmp_path):
    window = tmp_path / "window.txt"
    window.write_text(prose(100)[:17])
    summary = treadle.summary(
        "train", window, "--out", out, *SMALL, "--steps", 1, "--lr", 0, "--precision", "f32"
    )
    assert summary["val_loss"] is None
    assert summary["loss"] == pytest.approx(treadle.summary("eval", out, window)["loss"], abs=1e-5)


def test_accumulation_agrees_to_rounding(treadle, text, tmp_path):
    def train(parts):
        out = tmp_path / str(parts)
        treadle(
            "train",
            text,
            "--out",
            out,
            *SMALL,
            "--steps",
            5,
            "--accumulate",
            parts,
            "--precision",
            "f32",
            "--optimizer",
            "sgd",
        )
        return [(line["loss"], line["grad_norm"]) for line in metrics(out)], load_file(
            out / "model.safetensors"
        )

    (expected_figures, expected), (figures, weights) = train(1), train(3)
    np.testing.assert_allclose(figures, expected_figures, atol=1e-5)
    for name in expected:
        np.testing.assert_allclose(weights[name], expected[name], atol=1e-5)


def test_zero_is_taken_literally(treadle, text, out):
    options = [
        "--warmup",
        0,
        "--clip",
        0,
        "--weight-decay",
        0,
        "--eval-every",
        0,
        "--schedule",
        "constant",
        "--lr",
        0.01,
    ]
    *steps, summary = treadle.lines("train", text, "--out", out, *SMALL, "--steps", 100, *options)
    assert {line["lr"] for line in steps} == {0.01}
    assert [line["step"] for line in steps if "val_loss" in line] == [100]
    assert summary["settings"]["clip"] == summary["settings"]["weight_decay"] == 0


@pytest.mark.parametrize("validation", [[], ["--val", "none"]])
def test_a_target_loss_ends_the_run(treadle, text, out, validation):
    summary = treadle.summary(
        "train", text, "--out", out, *SMALL, "--steps", 2000, "--target-loss", 3, *validation
    )
    assert summary["ending"] == "target" and summary["steps"] < 500
    assert summary["loss" if validation else "val_loss"] <= 3
    before = contents(out)
    treadle("train", text, "--out", out, "--resume")
    assert contents(out) == before


def test_tuning_starts_from_the_model_and_leaves_it_alone(treadle, text, out, tmp_path):
    base = treadle.summary("train", text, "--out", out, *SMALL, "--steps", 150)
    before = contents(out)
    more = write_prose(tmp_path / "more.txt", seed=1)
    first, *_, summary = treadle.lines("train", more, "--from", out, "--out", tmp_path / "tuned")
    assert first["loss"] < 3
    assert summary["settings"]["optimizer"] == "adamw" and summary["settings"]["lr"] < base["settings"]["lr"]
    assert summary["tokens"] == pytest.approx(2 * summary["data"]["train_tokens"], rel=0.02)
    assert contents(out) == before


def test_a_run_by_the_clock_keeps_what_is_fixed_and_ends_with_its_rate_decayed(treadle, tmp_path, out):
    text = write_prose(tmp_path / "text.txt", 200_000)
    fixed = ["--dim", 16, "--layers", 1, "--context", 8, "--batch", 2, "--warmup", 0, "--val", "none"]
    *steps, summary = treadle.lines("train", text, "--out", out, "--minutes", 0.02, *fixed)
    settings = summary["settings"]
    assert (settings["dim"], settings["layers"], settings["context"], settings["batch"]) == (16, 1, 8, 2)
    assert (settings["optimizer"], settings["precision"]) == ("muon", "mixed")
    assert steps[-1]["step"] == summary["steps"] == settings["steps"]
    assert steps[-1]["lr"] * (0.6 * summary["steps"] - 1) <= settings["lr"]


def test_little_data_ends_a_run_by_the_clock_early(treadle, tmp_path, out):
    text = write_prose(tmp_path / "text.txt", 600)
    result = treadle("train", text, "--out", out, "--minutes", 60)
    assert "by heart" in result.stdout
    assert metrics(out)[-1]["step"] < 1000


@pytest.mark.parametrize("tokenizer", [["--tokenizer", "bytes"], ["--vocab", 270]])
def test_a_run_by_the_clock_suits_its_model_to_the_data(treadle, text, out, tokenizer):
    outlook = treadle.summary("train", text, "--out", out, "--minutes", 0.1, "--dry-run", *tokenizer)
    assert (outlook["settings"]["layers"], outlook["settings"]["dim"]) == (2, 64)


def test_a_large_corpus_is_not_held_in_memory(treadle, out):
    command = [treadle.path, "train", "/dev/stdin", "--out", out, *SMALL, "--steps", 200, "--json"]
    process = subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    megabyte = prose(10_000).encode() * 100
    for _ in range(100):
        process.stdin.write(megabyte)
    with open(f"/proc/{process.pid}/status") as status:
        peak_kilobytes = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    process.stdin.close()
    assert process.wait() == 0
    assert peak_kilobytes < 50_000
    assert metrics(out)[-1]["val_loss"] < 2.5
