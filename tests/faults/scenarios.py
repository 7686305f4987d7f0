"""The commands that meet the faults, and their tiny inputs."""

import json
import shutil
import subprocess
from collections import namedtuple

from safetensors.numpy import load_file, save_file
from trials import FAULTS, read_tree

from training import CHATML, chat, prose, write_prose, write_records

# `command` runs among the files `before`. `again` must finish whatever it leaves.
Scenario = namedtuple(
    "Scenario", "command again before trains retries faults", defaults=({}, False, False, list(FAULTS))
)

SHAPE = "--layers 1 --dim 8 --heads 2 --ffn 8 --context 8 --batch 2"
STEPS = "--steps 4 --eval-every 2 --save-every 3 --dropout 0.1"


def shard(folder):
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"model-{i % 2 + 1}-of-2.safetensors" for i, name in enumerate(sorted(tensors))}
    for file in set(places.values()):
        save_file({name: x for name, x in tensors.items() if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def give_pattern(path):
    """A regular expression, so that PCRE2 allocates too."""
    tokenizer = json.loads(path.read_text())
    split = {"type": "Split", "pattern": {"Regex": r"\p{L}+|\s"}, "behavior": "Isolated", "invert": False}
    tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, tokenizer["pre_tokenizer"]]}
    path.write_text(json.dumps(tokenizer))


def make_scenarios(build, inputs):
    """Fills the folder `inputs`. The commands must run in a folder beside it."""

    def treadle(words):
        return [
            build / "treadle",
            *words.replace("@", f"../{inputs.name}/").split(),
            "--threads",
            "1",
            "--json",
        ]

    def make(words):
        subprocess.run(treadle(words), cwd=inputs, check=True, capture_output=True)

    def as_out(name):
        return {f"out/{path}": content for path, content in read_tree(inputs / name).items()}

    def reading(words):
        return Scenario(treadle(words), treadle(words))

    def writing(words, before=None):
        again = treadle(f"{words} --overwrite")
        return Scenario(again if before else treadle(words), again, before or {})

    def training(words, option="--resume", before=None):
        command = f"train {words} --out out"
        return Scenario(treadle(f"{command} {option}"), treadle(f"{command} --resume"), before or {}, True)

    inputs.mkdir()
    write_prose(inputs / "text.txt", 400)
    (inputs / "long.txt").write_text(prose(1000) * 2200)  # its tokens go to a scratch file
    write_prose(inputs / "other.txt", 40, seed=1)
    write_records(inputs / "chats.jsonl", [chat("a loom", "weaves"), chat("a wheel", "spins " * 9)])
    turns = json.dumps(chat("red", "thread")["messages"]).replace('"', '""')
    (inputs / "chats.csv").write_text(f'messages\n"{turns}"\n')

    make(f"train @text.txt --out model {SHAPE} --context 128 --steps 2 --vocab 260")
    give_pattern(inputs / "model/tokenizer.json")
    shutil.copytree(inputs / "model", inputs / "sharded")
    shard(inputs / "sharded")
    (inputs / "sharded/chat_template.jinja").write_text(CHATML)
    make(f"train @text.txt --out bytes {SHAPE} --steps 2")
    make("train @chats.jsonl --from @model --lora 2 --steps 2 --out adapter")
    make("convert @bytes bytes.gguf --type f16")
    shutil.copytree(inputs / "bytes", inputs / "chatty")
    (inputs / "chatty/chat_template.jinja").write_text(CHATML)

    new = f"@text.txt --val @other.txt {SHAPE} {STEPS} --optimizer adamw"
    with open("/dev/full", "w") as full:  # a run stops and saves when it cannot print a step
        subprocess.run(
            treadle(f"train {new} --out stopped"), cwd=inputs, stdout=full, stderr=subprocess.DEVNULL
        )
    assert (inputs / "stopped/checkpoint.safetensors").exists()

    host = [build / "tests/faults/fault_host", inputs / "bytes", inputs / "text.txt"]
    greedy = "the --max-tokens 2 --seed 1"
    return {
        "load-folder": reading(f"generate @model {greedy}"),
        "load-shards": reading("eval @sharded @other.txt"),
        "load-gguf": reading(f"generate @bytes.gguf {greedy}"),
        "load-adapter": reading(f"generate @adapter {greedy}"),
        "load-tokenizer": reading("tokenize @model/tokenizer.json @other.txt"),
        "train-tokenizer": writing("train-tokenizer @text.txt --vocab 260 --out tokenizer.json"),
        "train-new": training(f"{new} --optimizer muon"),
        "train-resume": training(new, before=as_out("stopped")),
        "train-overwrite": training(f"{new} --optimizer sgd --steps 2", "--overwrite", as_out("sharded")),
        "train-long": training(new.replace("@text", "@long"))._replace(faults=["call", "full disk"]),
        "train-lora": training(
            "@chats.jsonl @chats.csv --from @model --lora 2 --batch 2 --steps 2 --save-every 1"
        ),
        "convert-to-gguf": writing(
            "convert @chatty out.gguf --type q8_0 --modelfile",
            {"out.gguf": (inputs / "bytes.gguf").read_bytes()},
        ),
        "convert-to-folder": writing("convert @bytes.gguf out"),
        "convert-over-shards": writing("convert @bytes out --type bf16", as_out("sharded")),
        "convert-over-adapter": writing("convert @adapter out", as_out("adapter")),
        "library": Scenario(host, host, retries=True),
    }
