"""Training tokenizers, and training models with them."""

import json

import numpy as np
import pytest
from pipelines import pipeline, sample
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

TEXT = sample(60_000).replace("\r\n", "\n").replace("\0", "")
SMALL = ["--layers", 1, "--dim", 16, "--heads", 2, "--context", 16, "--batch", 2, "--val", "none"]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_bytes(TEXT.encode())
    return tmp_path / "text.txt"


def merges_of(path):
    return json.loads(path.read_text())["model"]["merges"]


@pytest.mark.parametrize("threads", [1, 3])
def test_the_merges_are_those_that_tokenizers_learns(treadle, text, tmp_path, threads):
    out = tmp_path / "ours.json"
    summary = treadle.summary("train-tokenizer", text, "--vocab", 2000, "--out", out, "--threads", threads)
    theirs = Tokenizer(models.BPE())
    theirs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    theirs.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=1999, initial_alphabet=alphabet))
    assert merges_of(out) == json.loads(theirs.to_str())["model"]["merges"]

    loaded = Tokenizer.from_file(str(out))
    assert summary["vocab"] == loaded.get_vocab_size() == loaded.token_to_id("<|endoftext|>") + 1 == 2000
    ids = treadle.summary("tokenize", out, text)["ids"]
    assert ids == loaded.encode(TEXT).ids
    assert loaded.decode(ids) == TEXT


def test_a_word_of_a_megabyte_and_a_text_that_runs_out(treadle, tmp_path):
    out = tmp_path / "out.json"
    result = treadle(
        "train-tokenizer", "/dev/stdin", "--vocab", 999, "--out", out, input="a" * 2**20 + "<|endoftext|>"
    )
    assert merges_of(out) == [["a" * 2**power] * 2 for power in range(20)]
    assert "not 999" in result.stderr


def test_only_a_tokenizer_is_overwritten(treadle, text, tmp_path):
    command = ["train-tokenizer", text, "--vocab", 300, "--out"]
    treadle(*command, tmp_path / "out.json")
    assert "--overwrite" in treadle.error(*command, tmp_path / "out.json")
    treadle(*command, tmp_path / "out.json", "--overwrite")
    (tmp_path / "notes.json").write_text("{}")
    assert "not a tokenizer.json" in treadle.error(*command, tmp_path / "notes.json", "--overwrite")
    assert "holds the input" in treadle.error(*command, text, "--overwrite")
    assert "257" in treadle.error("train-tokenizer", text, "--vocab", 256, "--out", "x", status=2)


def test_vocab_trains_as_the_two_commands_do_and_reads_a_pipe_once(treadle, text, tmp_path):
    treadle("train-tokenizer", text, text, "--vocab", 400, "--out", tmp_path / "bpe.json")
    options = [*SMALL, "--steps", 3, "--out"]
    apart = treadle.summary(
        "train", text, text, "--tokenizer", tmp_path / "bpe.json", *options, tmp_path / "a"
    )
    joined = treadle.summary(
        "train", "/dev/stdin", text, "--vocab", 400, *options, tmp_path / "b", input=TEXT
    )
    assert joined["loss"] == apart["loss"]
    assert merges_of(tmp_path / "b/tokenizer.json") == merges_of(tmp_path / "bpe.json")
    assert json.loads((tmp_path / "b/config.json").read_text())["eos_token_id"] == 399
    treadle("train", text, text, *options, tmp_path / "b", "--resume")
    assert "--vocab 400" in treadle.error(
        "train", text, text, "--vocab", 500, "--out", tmp_path / "b", "--resume"
    )
    assert "only one" in treadle.error(
        "train", text, "--vocab", 400, "--tokenizer", "bytes", "--out", "x", status=2
    )


def test_a_model_keeps_its_tokenizer_through_tuning_and_generating(treadle, text, tmp_path):
    tokenizer, model, tuned = pipeline("llama2"), tmp_path / "model", tmp_path / "tuned"
    tokenizer.save(str(tmp_path / "given.json"))
    text.write_text("the and tokens " * 300)
    treadle(
        "train",
        text,
        "--tokenizer",
        tmp_path / "given.json",
        *SMALL,
        "--steps",
        80,
        "--lr",
        0.03,
        "--out",
        model,
    )
    assert Tokenizer.from_file(str(model / "tokenizer.json")).to_str() == tokenizer.to_str()
    config = json.loads((model / "config.json").read_text())
    assert (config["bos_token_id"], config["eos_token_id"]) == (1, 2)
    assert treadle.summary("eval", model, text)["tokens"] == len(tokenizer.encode(text.read_text())) - 1

    treadle("train", text, "--from", model, "--steps", 1, "--val", "none", "--out", tuned)
    assert "of its own" in treadle.error(
        "train", text, "--from", model, "--tokenizer", "bytes", "--out", tmp_path / "x"
    )
    for prompt in ["the", ""]:
        made = treadle.summary("generate", tuned, prompt, "--temperature", 0, "--max-tokens", 5)
        ids = tokenizer.encode(prompt).ids
        assert made["prompt_tokens"] == len(ids)
        assert " " in made["text"]
        assert prompt + made["text"] == tokenizer.decode(ids + made["ids"])


def test_more_words_than_memory_holds_are_sampled_alike_at_any_thread_count(treadle, tmp_path):
    """Each word is random but for its ending, so the sample must keep rare words to learn that."""
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (200_000, 100), np.uint8)
    letters[:, -5:] = list(b"QQQQ ")
    (tmp_path / "words.txt").write_bytes(letters.tobytes() + b"ZY " * 150_000)
    for threads in (1, 3):
        options = ["--vocab", 260, "--out", tmp_path / f"{threads}.json", "--threads", threads]
        treadle("train-tokenizer", tmp_path / "words.txt", *options)
    assert merges_of(tmp_path / "1.json") == [["Q", "Q"], ["QQ", "QQ"], ["Z", "Y"]]
    assert merges_of(tmp_path / "3.json") == merges_of(tmp_path / "1.json")


def test_a_tokenizer_that_was_edited_by_hand_may_have_comments_and_spare_commas(treadle, text, tmp_path):
    out = tmp_path / "tokenizer.json"
    treadle("train-tokenizer", text, "--vocab", 300, "--out", out)
    clean = treadle.summary("tokenize", out, text)
    edited = json.dumps(json.loads(out.read_text()), indent=1).replace("\n  },", ", // it's \"]\n  },")
    out.write_text("// {\n" + edited.replace('"model": {', '"model": /* } */ {').replace("]\n  ]", "],\n  ]"))
    assert treadle.summary("tokenize", out, text) == clean


def test_ids_that_were_saved_on_windows_are_decoded(treadle, text, tmp_path):
    treadle("train-tokenizer", text, "--vocab", 257, "--out", tmp_path / "bytes.json")
    assert (
        treadle("tokenize", tmp_path / "bytes.json", "-", "--decode", input="\ufeff72 105\r\n").stdout == "Hi"
    )
