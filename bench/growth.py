"""Runs each reader and stage on an input of a usual size and on ten times that, and compares their costs.

Time is the CPU time of one thread. Memory is the peak resident size, which takes in the program's own code.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import numpy as np
from gguf import GGUFWriter
from onnx import GraphProto, TensorProto, helper, numpy_helper, save
from safetensors.numpy import save_file

from common import add_common_options, describe_machine, print_table, verdict

MOST_GROWTH = 13  # ten, and a little for sorting and for caches that the larger input outgrows
MOST_CORPUS_MIB = 1024
TINY = "--layers 1 --dim 16 --heads 2 --context 128 --batch 2"
TRAIN = f"{TINY} --steps 1 --out out"

Maker = Callable[[int], str]


@dataclass
class Case:
    """`make` writes an input of some size into the current folder, and returns the command's arguments."""

    title: str
    usual: int
    make: Maker


CASES: list[Case] = []


def case(title: str, usual: int) -> Callable[[Maker], Maker]:
    def enlist(make: Maker) -> Maker:
        CASES.append(Case(title, usual, make))
        return make

    return enlist


def lines(words: int = 16) -> Iterator[str]:
    """Endless lines of made-up words. As in a language, a few are common and new ones keep coming."""
    for seed in count():
        lots = 1 - np.random.default_rng(seed).random((4096, words, 1))
        ranks = np.fmod(lots ** (-1 / 0.3), 16**7).astype(np.uint32)  # by Zipf's law
        digits = ranks >> np.arange(0, 32, 4, dtype=np.uint32)
        letters = (ord("a") + (digits.astype(np.uint8) & 15)) * (digits > 0)
        letters[..., -1] = ord(" ")
        letters[:, -1, -1] = ord("\n")
        yield from letters[letters > 0].tobytes().decode().splitlines()


def write(name: str, parts: Iterable[str]) -> str:
    with open(name, "w", encoding="utf-8") as file:
        file.writelines(f"{part}\n" for part in parts)
    return name


def conversation(turns: Iterable[str]) -> str:
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
    return json.dumps({"messages": messages})


def copy_of_model() -> str:
    return shutil.copytree("../model", "model")


@case("Lines of a text", 100_000)
def long_text(size: int) -> str:
    return f"train {write('data.txt', islice(lines(), size))} {TRAIN}"


@case("Lines of a text, with --vocab", 20_000)
def text_with_vocabulary(size: int) -> str:
    return f"{long_text(size)} --vocab 2000"


@case("Bytes of one word, with --vocab", 100_000)
def long_word(size: int) -> str:
    word = "".join(islice(lines(), size // 30)).replace(" ", "")[:size]
    return f"train {write('data.txt', [word])} {TRAIN} --vocab 2000"


@case("Files in a folder", 2000)
def many_files(size: int) -> str:
    os.mkdir("notes")
    for number, line in enumerate(islice(lines(), size)):
        write(f"notes/{number}.txt", [line])
    return f"train notes {TRAIN}"


@case("Folders within folders", 10)
def deep_folders(size: int) -> str:
    for depth, line in enumerate(islice(lines(), size), 1):
        os.mkdir("a/" * depth)
        write("a/" * depth + "note.txt", [line])
    return f"train a {TRAIN}"


@case("Records of text", 20_000)
def many_records(size: int) -> str:
    return f"train {write('data.jsonl', (json.dumps({'text': x}) for x in islice(lines(), size)))} {TRAIN}"


@case("Conversations", 3000)
def many_conversations(size: int) -> str:
    return f"train {write('data.jsonl', (conversation([x, x]) for x in islice(lines(4), size)))} {TRAIN}"


@case("Lines of one record", 50_000)
def long_record(size: int) -> str:
    return f"train {write('data.json', [json.dumps([{'text': ' '.join(islice(lines(), size))}])])} {TRAIN}"


@case("Messages in each of 20 conversations", 100)
def many_messages(size: int) -> str:
    return f"train {write('data.jsonl', [conversation(islice(lines(), size))] * 20)} {TRAIN}"


@case("Fields of each of 100 records", 1000)
def many_fields(size: int) -> str:
    record = json.dumps({f"field {i}": i for i in range(size)} | {"text": next(lines())})
    return f"train {write('data.jsonl', [record] * 100)} {TRAIN}"


@case("Rows of a table", 20_000)
def many_rows(size: int) -> str:
    rows = (f"{x},{x}" for x in islice(lines(4), size))
    return f"train {write('data.csv', ['prompt,completion', *rows])} {TRAIN}"


@case("Columns of 1,000 rows", 1000)
def many_columns(size: int) -> str:
    header = ",".join([*(f"column {i}" for i in range(size)), "text"])
    return f"train {write('data.csv', [header, *('1,' * size + x for x in islice(lines(), 1000))])} {TRAIN}"


@case("Lines to evaluate", 2000)
def long_evaluation(size: int) -> str:
    return f"eval ../model {write('data.txt', islice(lines(), size))}"


@case("Checkpoints", 30)
def many_checkpoints(size: int) -> str:
    return f"train ../text.txt {TINY} --out out --val none --steps {size} --save-every 1 --log-every 1"


@case("Layers to train", 30)
def many_layers(size: int) -> str:
    return f"train ../text.txt {TRAIN.replace('--layers 1', f'--layers {size}')}"


@case("Tokens to learn", 5000)
def large_vocabulary(size: int) -> str:
    return f"train-tokenizer {write('data.txt', islice(lines(), 50_000))} --vocab {size} --out out.json"


@case("Tokens of a tokenizer", 50_000)
def large_tokenizer(size: int) -> str:
    tokenizer = json.loads(Path("../model/tokenizer.json").read_text())
    numbers = [str(number) for number in range(10, size + 10)]
    tokenizer["model"]["vocab"] |= {number: 257 + i for i, number in enumerate(numbers)}
    tokenizer["model"]["merges"] = [[number[:-1], number[-1]] for number in numbers]
    return f"tokenize {write('tokenizer.json', [json.dumps(tokenizer)])} ../text.txt --count"


@case("Added tokens", 6000)
def many_added_tokens(size: int) -> str:
    tokenizer = json.loads(Path("../model/tokenizer.json").read_text())
    added = tokenizer["added_tokens"]
    added += [added[0] | {"id": 257 + i, "content": f"<unused{i}>"} for i in range(size)]
    data = write("data.jsonl", [conversation(["Hi", "Hello"])] * 10)
    return f"train {data} {TRAIN} --tokenizer {write('tokenizer.json', [json.dumps(tokenizer)])}"


@case("Statements of a template", 500)
def long_template(size: int) -> str:
    statements = (f"{{% set x{i % 50} = messages | length %}}" for i in range(size))
    turns = "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}"
    write(f"{copy_of_model()}/chat_template.jinja", [*statements, turns])
    return f"eval model {write('data.jsonl', [conversation(['Hi', 'Hello'])] * 100)}"


@case("Lines of a prompt", 20_000)
def long_prompt(size: int) -> str:
    write("stdin", islice(lines(), size))
    return "generate ../model - --max-tokens 1"


@case("Tokens to generate", 2000)
def long_generation(size: int) -> str:
    return f"generate ../model A --max-tokens {size} --ignore-eos --stop never --seed 1"


@case("Turns of a chat", 300)
def long_chat(size: int) -> str:
    turns = "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}"
    write(f"{copy_of_model()}/chat_template.jinja", [turns])
    write("stdin", islice(lines(2), size))
    return "chat model --max-tokens 2 --seed 1"


@case("Tensors in a SafeTensors file", 5000)
def many_safetensors(size: int) -> str:
    save_file({f"layer.{i}": np.ones(8, np.float32) for i in range(size)}, "file.safetensors")
    return "inspect file.safetensors"


@case("Tensors and keys of a GGUF file", 900)
def many_gguf_tensors(size: int) -> str:
    writer = GGUFWriter("file.gguf", "llama")
    for i in range(size):
        writer.add_uint32(f"general.key.{i}", i)
        writer.add_tensor(f"layer.{i}", np.ones(8, np.float32))
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        step()
    writer.close()
    return "inspect file.gguf"


@case("Values in a .npy file", 1_000_000)
def large_array(size: int) -> str:
    np.save("x.npy", np.ones((size // 1000, 1000), np.float32).T)
    return f"kernel {write('k.kernel', ['kernel k(x) -> y { y = 2 * x; }'])} x.npy --out out"


@case("Statements of a kernel", 150)
def long_kernel(size: int) -> str:
    np.save("x.npy", np.ones((64, 64), np.float32))
    statements = (f"y = y*y + x[row+{i % 5}, column+{i}];" for i in range(size))
    return f"kernel {write('k.kernel', ['kernel k(x) -> y { y = 0;', *statements, '}'])} x.npy --out out"


def run_graph(graph: GraphProto) -> str:
    graph.input.append(helper.make_tensor_value_info("x0", TensorProto.FLOAT, [8, 8]))
    graph.output.append(helper.make_tensor_value_info(graph.node[-1].output[0], TensorProto.FLOAT, [8, 8]))
    save(helper.make_model(graph), "model.onnx")
    np.save("x.npy", np.ones((8, 8), np.float32))
    return "run model.onnx x.npy --out out --repeat 3"


@case("ONNX nodes, in a chain", 2000)
def long_onnx_chain(size: int) -> str:
    kinds = [("MatMul", 2), ("Add", 2), ("Tanh", 1), ("Softmax", 1)] * size
    nodes = [
        helper.make_node(kind, [f"x{i}", f"w{i}"][:inputs], [f"x{i + 1}"])
        for i, (kind, inputs) in enumerate(kinds[:size])
    ]
    weights = [numpy_helper.from_array(np.eye(8, dtype=np.float32), f"w{i}") for i in range(size)]
    return run_graph(helper.make_graph(nodes, "chain", [], [], weights))


@case("ONNX nodes, whose values are all needed last", 2000)
def wide_onnx_graph(size: int) -> str:
    nodes = [helper.make_node("Softmax", [f"x{i}"], [f"x{i + 1}"]) for i in range(size)]
    nodes.append(helper.make_node("Sum", [f"x{i + 1}" for i in range(size)], ["y"]))
    return run_graph(helper.make_graph(nodes, "wide", [], []))


CHAIN = """
import treadle as td
def chain(x):
    for _ in range({size}):
        x = td.tanh(x @ x + 1)
    return x
"""


@case("Products on a tape, from Python", 3000)
def long_tape(size: int) -> str:
    return write("script.py", [CHAIN.format(size=size), "td.sum(chain(td.ones((8, 8)).track())).backward()"])


@case("Products in a declared graph, from Python", 1000)
def long_graph(size: int) -> str:
    use = "td.Graph(lambda x: {'y': chain(x)}, {'x': (8, 8)})(x=td.ones((8, 8)))"
    return write("script.py", [CHAIN.format(size=size), use])


def measure(arguments: str, build: Path) -> tuple[float, float]:
    """Seconds and MiB. GNU time finds the peak, since a child of this process would begin with ours."""
    threads = [] if arguments.startswith("inspect") else ["--threads", "1"]
    program = [str(build / "treadle"), *arguments.split(), *threads]
    if arguments.endswith(".py"):
        program = [sys.executable, arguments]
    Path("stdin").touch()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with open("stdin", "rb") as given:
        result = subprocess.run(
            ["time", "--format", "%M", "--output", "peak", *program],
            stdin=given,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(build / "python"), "OPENBLAS_NUM_THREADS": "1"},
        )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode:
        sys.exit(f"{arguments}: {result.stderr.decode(errors='replace')}")
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, int(Path("peak").read_text()) / 1024


def measure_case(each: Case, size: int, home: Path, build: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(dir=home) as folder:
        os.chdir(folder)
        return measure(each.make(size), build)


def compare_sizes(home: Path, options: argparse.Namespace) -> None:
    rows = []
    for each in CASES:
        if options.filter.lower() not in each.title.lower():
            continue
        usual, large = (measure_case(each, each.usual * times, home, options.build) for times in (1, 10))
        row = [each.title, f"{each.usual:,}"]
        for small, big, form in zip(usual, large, (".3f", ".0f"), strict=True):
            row += [f"{small:{form}}", f"{big:{form}}", verdict(big / small, at_most=MOST_GROWTH, form=".1f")]
        rows.append(row)
    print_table(["Input", "Usual", "Seconds", "Ten times", "Growth", "MiB", "Ten times", "Growth"], rows)


def bunches(size: int) -> Iterator[list[str]]:
    """The lines of the corpus, so many at a time."""
    with open("../corpus.txt", encoding="utf-8") as file:
        yield from iter(lambda: [line[:-1] for line in islice(file, size)], [])


def as_files() -> str:
    os.mkdir("data")
    for number, some in enumerate(bunches(200)):
        write(f"data/{number}.txt", some)
    return "data"


def as_records() -> str:
    return write("data.jsonl", (f'{{"text": "{" ".join(some)}"}}' for some in bunches(10)))


def train_on_corpus(home: Path, options: argparse.Namespace) -> None:
    tokenizers = {"Bytes": "", "--vocab 8192": "--vocab 8192"}
    if options.tokenizer:
        tokenizers["--tokenizer"] = f"--tokenizer {options.tokenizer}"
    rows = []
    with open("corpus.txt", "w", encoding="utf-8") as file:
        source = lines()
        while file.tell() < options.corpus * 1e6:
            file.write("\n".join(islice(source, 4096)) + "\n")
    forms = {
        "One text": lambda: "../corpus.txt",
        "Files of 10 kB": as_files,
        "Records of 500 bytes": as_records,
    }
    for title, make in forms.items():
        with tempfile.TemporaryDirectory(dir=home) as folder:
            os.chdir(folder)
            data = make()
            for name, choice in tokenizers.items():
                arguments = f"train {data} {TINY} --steps 20 --out out --overwrite {choice}"
                seconds, peak = measure(arguments, options.build)
                held = verdict(peak, at_most=MOST_CORPUS_MIB, form=".0f")
                rows.append([title, name, f"{seconds:.1f}", held])
    print_table(["Corpus", "Tokenizer", "Seconds", "Peak MiB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="only the inputs that have this in their title")
    parser.add_argument("--corpus", type=int, metavar="MB", help="instead, train on so much text")
    parser.add_argument("--tokenizer", type=lambda path: Path(path).resolve(), help="a third for --corpus")
    add_common_options(parser)
    options = parser.parse_args()
    options.threads, options.build = 1, options.build.resolve()
    print(describe_machine(options), end="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        measure(
            f"train {write('text.txt', islice(lines(), 200))} {TINY} --steps 1 --out model", options.build
        )
        (train_on_corpus if options.corpus else compare_sizes)(Path(home), options)


if __name__ == "__main__":
    main()
