"""Records become examples: what is trained, packing, dropping, holding out, and `eval`."""

import json
import re
import shutil

import pytest
from jinja2 import Template

from training import CHATML, SMALL, TURN_END, chat, contents, metrics, write_chat_tokenizer, write_prose
from training import write_records as write

EXACT = ["--precision", "f32", "--val", "none", "--threads", 1]
SHORT, LONG = chat("Hi", "ok"), chat("Tell me more", "a loom weaves and a wheel spins threads")


@pytest.fixture(scope="module")
def home(treadle, tmp_path_factory):
    """Two models with no template: "bytes", and "marked", whose tokenizer has ChatML's tokens."""
    home = tmp_path_factory.mktemp("records")
    shape = ["--layers", 1, "--dim", 16, "--heads", 2, "--context", 256, "--batch", 1, "--threads", 1]
    text = write_prose(home / "text.txt")
    treadle("train", text, "--out", home / "bytes", *shape, "--steps", 20)
    tokenizer = write_chat_tokenizer(home / "bytes", home / "tokenizer.json")
    treadle("train", text, "--out", home / "marked", *shape, "--steps", 20, "--tokenizer", tokenizer)
    return home


def with_template(home, tmp_path, source):
    model = shutil.copytree(home / "marked", tmp_path / "model")
    (model / "chat_template.jinja").write_text(source)
    return model


def dry_run(treadle, data, model, *options):
    return treadle.summary("train", data, "--from", model, "--out", f"{data}.out", "--dry-run", *options)


def marked(summary):
    return "".join(f"[{s['text']}]" if s["trained"] else s["text"] for s in summary["example"])


def test_only_replies_and_their_end_token_are_trained(treadle, home, tmp_path):
    data = write(tmp_path / "chats.jsonl", [chat("Hi", "Hello", "And <|im_end|>?", "Bye", "unanswered")])
    model = with_template(home, tmp_path, CHATML)
    summary = dry_run(treadle, data, model)
    turn = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n[{}<|im_end|>]"
    assert marked(summary) == turn.format("Hi", "Hello") + "\n" + turn.format("And <|im_end|>?", "Bye")
    assert summary["data"]["target_tokens"] == len("Hello") + len("Bye") + 2
    shown = treadle("train", data, "--from", model, "--out", tmp_path / "out", "--dry-run").stdout
    assert "assistant\n⟦Hello<|im_end|>⟧\n" in shown
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("template", "first", "tokens"),
    [
        # It ends no turn with a token, so each reply is an example that gets the end token.
        (
            "{% for m in messages %}{{ m.role[0] }}: {{ m.content }}\n\n{% endfor %}"
            "{% if add_generation_prompt %}a:{% endif %}",
            "u: Q\n\na:[ A<|endoftext|>]",
            (8 + 3) + (20 + 3),
        ),
        # It rewrites a reply once another turn follows.
        (
            "{% for m in messages %}{% if loop.last and m.role == 'assistant' %}~{% endif %}"
            "{{ m.content }}<|im_end|>{% endfor %}",
            "Q<|im_end|>[~A<|im_end|>]",
            (2 + 3) + (6 + 3),
        ),
        # Its finished turn does not continue its prompt.
        (
            "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
            "{% if add_generation_prompt %}~{% endif %}",
            "Q<|im_end|>~[A<|im_end|>]",
            (3 + 2) + (7 + 2),
        ),
    ],
)
def test_each_reply_follows_the_prompt_that_chat_would_give(treadle, home, tmp_path, template, first, tokens):
    data = write(tmp_path / "chats.jsonl", [chat("Q", "A", "R", "B")])
    summary = dry_run(treadle, data, with_template(home, tmp_path, template))
    assert marked(summary) == first
    assert (summary["data"]["train_records"], summary["data"]["train_tokens"]) == (1, tokens)


TURNS = "{% for m in messages %}BEFORE{{ m.content }}<|im_end|>{% endfor %}"
REPLIES = [f"a{i}" * (1 + i % 3) for i in range(12)]


@pytest.mark.parametrize(
    "before",
    [
        "",
        "{% if m.role == 'user' %}{{ loop.index }}{% endif %}",
        "{% if loop.index == 15 %}~{% endif %}",
        "{% if loop.index == 3 and m.content == 'q2' %}{{ raise_exception('a gap') }}{% endif %}",
    ],
)
def test_a_long_conversation_is_one_example_of_all_its_replies(treadle, home, tmp_path, before):
    turns = [text for i, reply in enumerate(REPLIES) for text in (f"q{i}", reply)]
    data = write(tmp_path / "chats.jsonl", [chat(*turns)])
    summary = dry_run(treadle, data, with_template(home, tmp_path, TURNS.replace("BEFORE", before)))
    assert re.findall(r"\[(.*?)<\|im_end\|>\]", marked(summary)) == REPLIES
    shown = Template(TURNS.replace("BEFORE", before)).render(chat(*turns))
    assert "".join(part["text"] for part in summary["example"]) == shown


def test_a_long_conversation_whose_turns_are_rewritten_has_an_example_for_each(treadle, home, tmp_path):
    model = with_template(home, tmp_path, TURNS.replace("BEFORE", "{{ '~' if loop.last else '' }}"))
    found = dry_run(treadle, write(tmp_path / "chats.jsonl", [chat(*"QA" * 12)]), model)["data"]
    assert found["train_tokens"] == sum(4 * turn + 1 for turn in range(1, 13))


def test_a_template_is_read_however_its_file_was_saved(treadle, home, tmp_path):
    data, model = write(tmp_path / "chats.jsonl", [SHORT]), with_template(home, tmp_path, CHATML)
    clean = marked(dry_run(treadle, data, model))
    (model / "chat_template.jinja").write_text(CHATML + "\n", encoding="utf-8-sig", newline="\r\n")
    assert marked(dry_run(treadle, data, model)) == clean
    (model / "chat_template.jinja").write_text("")
    assert "chat_template.jinja: it is empty" in treadle.error("eval", model, data)


def test_reasoning_that_the_template_strips_is_trained_and_opened_once(treadle, home, tmp_path):
    template = (
        "{% for m in messages %}{{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<think>\n{% endif %}"
    )
    data = write(tmp_path / "chats.jsonl", [chat("Q", "<think>\nhm</think>A")])
    found = marked(dry_run(treadle, data, with_template(home, tmp_path, template)))
    assert found == "Q<|im_end|><think>\n[hm</think>A<|im_end|>]"


def test_pairs_use_a_template_only_if_the_model_has_one(treadle, home, tmp_path):
    data = tmp_path / "pairs.csv"
    data.write_bytes(b'\xef\xbb\xbfQuestion;Answer\r\n"2+2=";"4;\nfour"\r\n')
    columns = ["--columns", "prompt=question,completion=Answer"]
    assert marked(dry_run(treadle, data, home / "bytes", *columns)) == "2+2=[4;\nfour<|endoftext|>]"
    templated = marked(dry_run(treadle, data, with_template(home, tmp_path, CHATML), *columns))
    assert templated.endswith("2+2=<|im_end|>\n<|im_start|>assistant\n[4;\nfour<|im_end|>]")
    assert treadle.summary("eval", home / "bytes", data, *columns)["tokens"] == len("4;\nfour") + 1
    assert "Question" in treadle.error("train", data, "--out", tmp_path / "out", "--columns", "text=Body")


@pytest.mark.parametrize(
    ("base", "ending", "end_ids"),
    [("marked", "<|im_end|>", [TURN_END, 256]), ("bytes", "<|endoftext|>", 256)],
)
def test_a_model_with_no_template_gets_chatml_and_its_end_id(treadle, home, tmp_path, base, ending, end_ids):
    data, out = write(tmp_path / "chats.jsonl", [SHORT]), tmp_path / "out"
    expected = f"<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n[ok{ending}]"
    assert marked(dry_run(treadle, data, home / base)) == expected
    treadle("train", data, "--from", home / base, "--out", out, "--steps", 1, *EXACT)
    assert marked(dry_run(treadle, data, out)) == expected
    assert "<|im_start|>" in (out / "chat_template.jinja").read_text()
    treadle("convert", out, tmp_path / "out.gguf")
    treadle("convert", tmp_path / "out.gguf", tmp_path / "back")
    for folder in (out, tmp_path / "back"):
        found = json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
        assert found == end_ids or sorted(found) == sorted(end_ids)


@pytest.mark.parametrize(("precision", "bound"), [("f32", 1e-5), ("mixed", 1e-3)])
@pytest.mark.parametrize("method", [[], ["--lora", 2]])
def test_the_loss_is_the_mean_over_targets_however_they_are_batched(
    treadle, home, tmp_path, precision, bound, method
):
    base, data = home / "marked", write(tmp_path / "both.jsonl", [SHORT, LONG])
    alone = [treadle.summary("eval", base, write(tmp_path / "one.jsonl", [r])) for r in (SHORT, LONG)]
    assert [a["tokens"] for a in alone] == [3, 40]
    expected = sum(a["loss"] * a["tokens"] for a in alone) / 43
    assert treadle.summary("eval", base, data)["loss"] == pytest.approx(expected, abs=1e-5)

    layouts = {"rows": [80, 2, 1], "parts": [80, 2, 2], "packed": [100, 1, 1]}
    steps = []
    for name, (context, batch, parts) in layouts.items():
        options = ["--context", context, "--batch", batch, "--accumulate", parts, "--precision", precision]
        update = ["--steps", 2, "--optimizer", "sgd", "--lr", 0.1, "--val", "none", "--threads", 1]
        summary = treadle.summary(
            "train", data, "--from", base, "--out", tmp_path / name, *options, *update, *method
        )
        assert summary["tokens"] == 2 * (summary["data"]["train_tokens"] - 2)
        steps.append([line[key] for line in metrics(tmp_path / name) for key in ("loss", "grad_norm")])
    assert steps[0][0] == pytest.approx(expected, rel=bound)
    assert steps[1] == pytest.approx(steps[0], rel=bound)
    assert steps[2] == pytest.approx(steps[0], rel=bound)


def test_the_end_token_is_trained_and_padding_is_not(treadle, home, tmp_path):
    model = shutil.copytree(home / "bytes", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"pad_token_id": config["eos_token_id"]}))
    (tmp_path / "same.txt").write_text("a red loom<|endoftext|>")
    data = write(tmp_path / "text.jsonl", [{"text": "a red loom"}])
    summary = treadle.summary("train", data, "--from", model, "--out", tmp_path / "out", "--steps", 1, *EXACT)
    assert summary["loss"] == pytest.approx(
        treadle.summary("eval", model, tmp_path / "same.txt")["loss"], abs=1e-5
    )


def test_what_is_too_long_is_dropped_cut_or_split_and_counted(treadle, home, tmp_path):
    filling = chat("x" * 64, "ok")
    records = [
        SHORT,
        filling,
        chat("Hi", "y" * 99),
        chat("Nobody answers"),
        chat("Blank", " "),
        {"text": "z" * 150},
    ]
    data, base = write(tmp_path / "chats.jsonl", records), home / "marked"
    found = dry_run(treadle, data, base, "--context", 64)["data"]
    assert [found[key] for key in ("train_records", "dropped", "cut", "unanswered")] == [3, 1, 1, 2]
    prompt = len("SuserNHiENSassistantN")
    assert found["target_tokens"] == 3 + (65 - prompt) + 150
    scored = treadle.summary("eval", base, data, "--context", 64)
    assert (scored["tokens"], scored["dropped"], scored["cut"]) == (found["target_tokens"], 1, 1)

    data = write(tmp_path / "long.jsonl", [filling])
    message = treadle.error("train", data, "--from", base, "--out", tmp_path / "out", "--context", 64)
    assert "long.jsonl: every prompt fills the context of 64" in message
    assert treadle.error("eval", base, data, "--context", 64) == message


@pytest.mark.parametrize(
    ("fields", "trained"),
    [({"weight": 1}, 0), ({"name": "Al"}, 0), ({"tool_calls": []}, 0), ({"tool_calls": [{"id": "a"}]}, 1)],
)
def test_a_blank_reply_is_trained_only_if_it_calls_a_tool(treadle, home, tmp_path, fields, trained):
    blank = chat("Hi", "")
    blank["messages"][1] |= fields
    found = dry_run(treadle, write(tmp_path / "chats.jsonl", [SHORT, blank]), home / "marked")["data"]
    assert (found["train_records"], found["unanswered"]) == (1 + trained, 1 - trained)


@pytest.mark.parametrize("answer", [4, -0.5, 2**64, -(3**50)])
def test_a_number_is_trained_with_all_its_digits(treadle, home, tmp_path, answer):
    data = write(tmp_path / "sums.jsonl", [{"prompt": "Q", "completion": answer}])
    assert marked(dry_run(treadle, data, home / "bytes")) == f"Q[{answer}<|endoftext|>]"


def test_the_default_context_fits_all_but_a_rare_giant(treadle, home, tmp_path):
    records = [chat("Hi", "y" * (i % 130)) for i in range(300)]
    assert dry_run(treadle, write(tmp_path / "a.jsonl", records), home / "marked")["data"]["cut"] == 0
    summary = dry_run(
        treadle, write(tmp_path / "b.jsonl", [*records, chat("Hi", "y" * 999)]), home / "marked"
    )
    assert (summary["settings"]["context"], summary["data"]["cut"]) == (160, 1)


def test_a_seeded_sample_is_held_out_and_validated_as_eval_does(treadle, home, tmp_path):
    records = [chat("Hi", "y" * i) for i in range(1, 61)]
    data, base = write(tmp_path / "chats.jsonl", records), home / "marked"
    found = [dry_run(treadle, data, base, "--seed", seed)["data"] for seed in (1, 1, 2)]
    assert (found[0]["train_records"], found[0]["val_records"]) == (57, 3)
    assert found[0] == found[1] != found[2]

    held, out = write(tmp_path / "held.jsonl", [SHORT, LONG]), tmp_path / "out"
    summary = treadle.summary("train", data, "--from", base, "--out", out, "--steps", 2, "--val", held)
    assert summary["val_loss"] == pytest.approx(treadle.summary("eval", out, held)["loss"], abs=1e-5)
    piped = treadle.summary("eval", out, "/dev/stdin", "--against", out, input=held.read_text())
    assert (piped["tokens"], piped["kl"], piped["agreement"]) == (43, 0, 1)


def test_a_new_model_learns_from_records_with_its_own_tokenizer(treadle, tmp_path):
    data, out = write(tmp_path / "chats.jsonl", [LONG] * 8), tmp_path / "out"
    treadle("train", data, "--out", out, "--vocab", 270, "--layers", 1, "--dim", 16, "--steps", 2, *EXACT)
    assert "messages" not in json.loads((out / "tokenizer.json").read_text())["model"]["vocab"]
    assert treadle.summary("eval", out, data)["tokens"] < 8 * 40
    assert (out / "chat_template.jinja").exists()


def test_errors_name_the_file_and_the_line(treadle, home, tmp_path):
    data, out = write(tmp_path / "chats.jsonl", [SHORT, chat("No", "way")]), tmp_path / "out"
    strict = "{% if messages[0].content == 'No' %}{{ raise_exception('Say yes') }}{% endif %}" + CHATML
    message = treadle.error("train", data, "--from", with_template(home, tmp_path, strict), "--out", out)
    assert "chats.jsonl:2: " in message
    assert "Say yes" in message
    data.write_text(json.dumps(SHORT) + "\n\n{broken\n")
    assert "chats.jsonl:3" in treadle.error("train", data, "--out", out)
    write(data, [chat("Nobody answers")])
    assert "no record has" in treadle.error("train", data, "--out", out)


def test_a_template_that_cannot_be_read_does_not_keep_a_model_from_text(treadle, home, tmp_path):
    model = with_template(home, tmp_path, "{% nonsense %}")
    assert (
        dry_run(treadle, write(tmp_path / "text.jsonl", [{"text": "a loom"}]), model)["data"]["target_tokens"]
        == 6
    )
    assert "nonsense" in treadle.error("eval", model, write(tmp_path / "chats.jsonl", [SHORT]))


def test_a_table_among_notes_is_text_but_alone_must_be_records(treadle, tmp_path):
    notes, options = tmp_path / "notes", ["--out", tmp_path / "out", *SMALL, "--steps", 1, "--dry-run"]
    notes.mkdir()
    (notes / "prices.csv").write_text("item,price\nloom,12\n")
    assert "price" in treadle.error("train", notes, *options)
    write_prose(notes / "diary.txt")
    found = treadle.summary("train", notes, *options)["data"]
    assert (found["files"], "train_records" in found) == (2, False)
    write(notes / "more.jsonl", [{"text": "a loom"}])
    assert treadle.summary("train", notes, *options)["data"]["train_records"] == 1
    (notes / "rest.parquet").write_bytes(b"PAR1" + bytes(64) + b"PAR1")
    assert "Parquet" in treadle.error("train", notes, *options)


def test_a_run_on_records_repeats_at_any_thread_count(treadle, home, tmp_path):
    data = write(tmp_path / "chats.jsonl", [chat("Hi", "y" * i) for i in range(40)])
    for threads in (1, 2):
        treadle(
            "train",
            data,
            "--from",
            home / "marked",
            "--lora",
            2,
            "--out",
            tmp_path / str(threads),
            "--steps",
            4,
            "--threads",
            threads,
        )
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
