"""`treadle tokenize` against the `tokenizers` package."""

import json
import random

import pytest
from hypothesis import HealthCheck, given, settings
from pipelines import BUILDERS, TEXTS, edited, pipeline, sample
from tokenizers import Tokenizer, models

EXAMPLES = settings(
    max_examples=50, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture
def save(tmp_path):
    def write(tokenizer, edit=None):
        description = json.loads(tokenizer.to_str())
        if edit:
            edit(description)
        (tmp_path / "tokenizer.json").write_text(json.dumps(description))
        return tmp_path / "tokenizer.json"

    return write


@pytest.fixture
def ids_of(treadle, tmp_path):
    def run(path, text, *options):
        (tmp_path / "text").write_bytes(text.encode())
        summary = treadle.summary("tokenize", path, tmp_path / "text", *options)
        assert summary["count"] == len(summary["ids"])
        return summary["ids"]

    return run


@pytest.mark.parametrize("name", BUILDERS)
def test_ids_are_those_of_tokenizers(save, ids_of, name):
    path = save(pipeline(name))

    @EXAMPLES
    @given(TEXTS)
    def check(text):
        assert ids_of(path, text) == pipeline(name).encode(text).ids

    check()


@pytest.mark.parametrize("name", BUILDERS)
def test_a_text_shared_among_threads_has_the_ids_of_the_whole(save, ids_of, name):
    text = sample(52_000)
    assert ids_of(save(pipeline(name)), text, "--threads", 3) == pipeline(name).encode(text).ids


@pytest.mark.parametrize("name", ["llama2", "llama3", "metaspace", "deepseek2"])
def test_a_file_read_in_pieces_has_the_ids_of_the_whole(save, ids_of, name):
    text, path = sample(500_000), save(pipeline(name))
    assert ids_of(path, text, "--threads", 1) == ids_of(path, text, "--threads", 2)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "llama2", "mistral", "metaspace", "plain words"])
def test_decoding_gives_the_text_that_tokenizers_does(treadle, save, name):
    tokenizer, path = pipeline(name), save(pipeline(name))
    for seed in range(10):
        text = sample(30, seed)
        expected = tokenizer.decode(
            tokenizer.encode(text, add_special_tokens=False).ids, skip_special_tokens=False
        )
        printed = treadle("tokenize", path, "-", *["--json"] * (seed % 2), input=text).stdout
        assert treadle.summary("tokenize", path, "-", "--decode", input=printed)["text"] == expected


@pytest.mark.parametrize("name", ["llama3", "llama2"])
def test_a_megabyte_with_nowhere_to_split(save, ids_of, name):
    text = "".join(random.Random(0).choices(["a", "the", "ing", "aaaa", "b"], k=400_000)) + " " * 50_000 + "x"
    assert ids_of(save(pipeline(name)), text) == pipeline(name).encode(text).ids


def test_a_megabyte_of_accents_out_of_order(treadle, save):
    path, pairs = save(pipeline("qwen")), 250_000
    unordered, ordered = "x" + "\u0301\u0323" * pairs, "x" + "\u0323" * pairs + "\u0301" * pairs
    ids = treadle("tokenize", path, "-", input=unordered).stdout
    assert treadle("tokenize", path, "-", "--decode", input=ids).stdout == ordered


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_a_word_that_no_merge_builds(save, ids_of, ignore_merges):
    vocabulary = {"a": 0, "b": 1, "\0": 2, "ab": 3, "aba": 4, "a\0": 5}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("a", "b"), ("a", "\0")], ignore_merges=ignore_merges))
    assert ids_of(save(tokenizer), "aba") == tokenizer.encode("aba").ids == ([4] if ignore_merges else [3, 0])
    assert ids_of(save(tokenizer), "\0a\0") == [2, 5]


def test_older_spellings_and_a_huge_length_load_with_the_same_ids(save, ids_of, tmp_path):
    def make_old(description):
        description["model"]["merges"] = [" ".join(pair) for pair in description["model"]["merges"]]
        del description["model"]["type"], description["pre_tokenizer"]["use_regex"]

    save(pipeline("gpt2"), make_old)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 10**30}))
    assert ids_of(tmp_path, sample(300)) == pipeline("gpt2").encode(sample(300)).ids


def test_truncation_is_not_part_of_the_pipeline(save, ids_of):
    tokenizer = edited(pipeline("gpt2"), lambda _: None)
    tokenizer.enable_truncation(4)
    assert ids_of(save(tokenizer), sample(50)) == pipeline("gpt2").encode(sample(50)).ids


def split_by(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("model.type", "Unigram", '"model" is Unigram, which Treadle lacks'),
        ("normalizer", {"type": "Precompiled"}, '"normalizer" is Precompiled'),
        ("pre_tokenizer", {"type": "BertPreTokenizer"}, '"pre_tokenizer" is BertPreTokenizer'),
        ("post_processor", {"type": "Novel"}, '"post_processor" is Novel'),
        ("decoder", {"type": "Sequence", "decoders": [{"type": "CTC"}]}, '"decoder.decoders[0]" is CTC'),
        ("model.dropout", 0.1, '"model.dropout" is set'),
        ("model.end_of_word_suffix", "</w>", '"model.end_of_word_suffix" is set'),
        ("pre_tokenizer", split_by("[^a[b]]"), "PCRE2 reads in another way"),
        ("pre_tokenizer", split_by("(a"), "cannot be compiled: missing closing parenthesis"),
        ("pre_tokenizer", {"type": "Sequence", "pretokenizers": [split_by("a")] * 17}, "limit of 16 stages"),
        ("pre_tokenizer", {"type": "Metaspace", "replacement": ""}, "must be one character"),
        ("model.merges", [["a", "nothing"]], '"model.merges[0]" joins "a" and "nothing"'),
        ("model.merges", ["ab"], '"model.merges[0]" must be two tokens'),
        ("model.vocab", {"a": 0, "b": 0}, "gives id 0 to two tokens"),
        ("model.vocab", {"a": -1}, "has id -1, but ids run from 0"),
        ("model.vocab", {"a": 2**40}, "has id 1099511627776"),
        ("model.vocab", {"a": 0, "b": None}, "a whole number as item 2"),
        ("model.vocab", {"a": 0.5}, "is not valid JSON after item 1"),
        ("model.vocab", [], '"model.vocab" must be an object'),
        ("added_tokens", [{"id": 1}], '"added_tokens[0].content" is missing'),
        ("post_processor", {"type": "BertProcessing", "cls": ["a", 9999]}, "is not the id of a token"),
    ],
)
def test_what_is_lacking_or_malformed_is_named(treadle, save, field, value, words):
    def change(description):
        *parents, last = field.split(".")
        (description[parents[0]] if parents else description)[last] = value

    message = treadle.error("tokenize", save(pipeline("gpt2"), change), "-", input="a")
    assert "tokenizer.json: " in message
    assert words in message


def test_a_damaged_file_is_refused_or_read_and_never_crashes(treadle, tmp_path):
    whole, path, chance = (
        pipeline("llama3").to_str(pretty=True).encode(),
        tmp_path / "cut.json",
        random.Random(0),
    )
    for at in chance.sample(range(len(whole)), 60):
        path.write_bytes(whole[:at])
        assert "cut.json" in treadle.error("tokenize", path, "-", input="a")
        path.write_bytes(whole[:at] + bytes([chance.choice(b'"\\[]{},:\xff')]) + whole[at + 1 :])
        assert treadle("tokenize", path, "-", input="the a", status=None).returncode in (0, 1)


def test_counting_and_bad_input(treadle, save, tmp_path):
    path = save(pipeline("llama2"))
    assert treadle.summary("tokenize", path, "-", "--count", input="") == {"count": 1}
    assert treadle("tokenize", path, "-", "--count", input="the").stdout == "2\n"
    (tmp_path / "latin").write_bytes(b"caf\xe9 au lait")
    assert "latin: not UTF-8 text at byte offset 3" in treadle.error("tokenize", path, tmp_path / "latin")
    assert 'item 2 is "99999"' in treadle.error("tokenize", path, "-", "--decode", input="1 99999")
    assert "brackets" in treadle.error("tokenize", path, "-", "--decode", input='{"ids":[1,2')
