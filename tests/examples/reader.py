"""What the manual takes its reader to have: files, models, and the variables that its fragments use."""

import shutil

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from pages import ROOT
from stand_ins import HUB_NAMES

from training import CHATML, chat, write_chat_tokenizer, write_prose, write_records

# Before each page's fragments. All have a context `c`, or `np` and `td`.
GIVEN_IN_C = {
    "chat": 'td_model *model = td_model_load(c, "my-model", (td_model_load_options){0});',
    "elements": """
        td_tensor *x = td_ones(c, TD_F32, TD_SHAPE(2, 3)), *w = td_copy(c, x);
        td_tensor *bias = td_ones(c, TD_F32, TD_SHAPE(3));""",
    "formats": """
        td_tensor *w = td_ones(c, TD_F32, TD_SHAPE(2, 3));
        td_tensor *embedding = td_empty(c, TD_BF16, TD_SHAPE(259, 32));""",
    "images": """
        td_tensor *x = td_ones(c, TD_F32, TD_SHAPE(1, 2, 8, 8));
        td_tensor *weight = td_ones(c, TD_F32, TD_SHAPE(4, 2, 3, 3));
        td_tensor *bias = td_ones(c, TD_F32, TD_SHAPE(4));""",
    "onnx": 'td_tensor *ids = td_load_npy(c, "ids.npy"), *mask = td_load_npy(c, "mask.npy");',
    "training": """
        char text[2000] = {0};
        memset(text, 'a', sizeof text - 1);""",
}
GIVEN_IN_PYTHON = {
    "images": "x, weight, bias, samples = map(td.ones, [(1, 2, 8, 8), (4, 2, 3, 3), 4, 2000])",
    "onnx": "ids, mask, target = np.load('ids.npy'), np.load('mask.npy'), 1.0",
    "serving": "import openai",
}


def write_onnx(path, nodes, inputs, weights=()):
    declared = [helper.make_tensor_value_info(name, kind, None) for name, kind in inputs.items()]
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "graph", declared, [scores], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def write_onnx_files(folder):
    node, image = helper.make_node, {"image": TensorProto.FLOAT}
    write_onnx(
        folder / "model.onnx",
        [
            node("Gather", ["table", "input_ids"], ["rows"]),
            node("Mul", ["rows", "attention_mask"], ["scores"]),
        ],
        {"input_ids": TensorProto.INT64, "attention_mask": TensorProto.FLOAT},
        [numpy_helper.from_array(np.arange(8, dtype="f4"), "table")],
    )
    write_onnx(folder / "classifier.onnx", [node("Softmax", ["image"], ["scores"])], image)
    lacking = [node("Bernoulli", ["image"], ["kept"]), node("RandomNormalLike", ["kept"], ["scores"])]
    write_onnx(folder / "random.onnx", lacking, image)
    np.save(folder / "ids.npy", np.array([[1, 2, 3]]))
    for name in ("mask", "image", "plate"):
        np.save(folder / f"{name}.npy", np.ones((1, 3), "f4"))


def write_models(treadle, folder):
    def train(out, *options):
        sizes = ["--layers", 1, "--dim", 32, "--heads", 2, "--context", 256, "--batch", 1]
        treadle("train", "notes", "--out", out, "--steps", 1, "--threads", 1, *sizes, *options, cwd=folder)
        return folder / out

    bytes_only = train("bytes-only")
    model = train("my-model", "--tokenizer", write_chat_tokenizer(bytes_only, bytes_only / "chat.json"))
    shutil.rmtree(bytes_only)
    (model / "chat_template.jinja").write_text(CHATML)
    for name in ("base", "small", "large"):
        treadle("convert", model, folder / f"{name}.gguf", "--threads", 1)
    shutil.copy(model / "model.safetensors", folder / "weights.safetensors")


def write_files(treadle, folder):
    for name in ("notes/one.txt", "corpus/one.txt", "letters.txt", "letter.txt", "held-out.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_prose(folder / name, 1500)
    write_records(
        folder / "chats.jsonl", [chat("What is a loom?", "A frame."), chat("And a reed?", "A comb.")]
    )
    (folder / "questions.csv").write_text("Question,Answer\nWhat is a loom?,A frame.\n")
    shutil.copy(ROOT / "tests/install/program.c", folder)
    write_models(treadle, folder)
    write_onnx_files(folder)


def write_hub_cache(model, cache):
    commit = "0" * 40
    for name in HUB_NAMES:
        repository = cache / f"models--{name.replace('/', '--')}"
        shutil.copytree(model, repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
