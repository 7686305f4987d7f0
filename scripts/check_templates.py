"""Compares chat templates with transformers, on conversations of many shapes.

Each SOURCE is a .jinja file, or a model's hub name or folder, whose ids are then compared too.
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from jinja2 import TemplateError
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import treadle as td

SPECIAL_TOKENS: dict[str, Any] = {"bos_token": "<s>", "eos_token": "</s>"}
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Such as Zürich, or <l'Aquila>"},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "From 0", "default": [0, 1.5]},
    },
    "required": ["city"],
}
TOOL = {
    "type": "function",
    "function": {"name": "weather", "description": "Forecasts", "parameters": PARAMETERS},
}


def say(role: str, content: object, **fields: object) -> dict[str, object]:
    return {"role": role, "content": content, **fields}


def conversations() -> Iterator[list[dict[str, object]]]:
    question, answer = say("user", ' Will it "rain" ☔\nin Zürich?\n'), say("assistant", "It will. ")
    thought = say("assistant", "<think>\nClouds.\n</think>\n\nYes.")
    result = say("tool", '{"rain": true}', name="weather", tool_call_id="a1b2c3d4e")
    yield from ([question], [question, question], [question, answer], [question, answer, question])
    yield from ([question, thought], [question, thought, question], [say("user", ""), say("assistant", "")])
    for field in ("reasoning_content", "thinking"):
        yield [question, say("assistant", "Yes.", **{field: "Clouds."})]
    yield [say("user", [{"type": "text", "text": "Hello"}])]
    for arguments, content in itertools.product(
        [{"city": "Zürich", "days": [1]}, '{"city": "Bern"}'], ["", None]
    ):
        call = {
            "id": "a1b2c3d4e",
            "type": "function",
            "function": {"name": "weather", "arguments": arguments},
        }
        yield [question, say("assistant", content, tool_calls=[call]), result, answer]
        yield [question, say("assistant", content, tool_calls=[call, call]), result, result]


def trials() -> Iterator[tuple[list[dict[str, object]], dict[str, Any]]]:
    openings: list[list[dict[str, object]]] = [[], [say("system", "Be brief. ")]]
    variables: list[dict[str, Any]] = [{}, {"tools": [TOOL]}, {"enable_thinking": False}]
    for messages, opening, more, prompt in itertools.product(
        conversations(), openings, variables, [False, True]
    ):
        yield opening + messages, more | {"add_generation_prompt": prompt}


def outcome(render: Callable[..., object], messages: object, options: dict[str, Any]) -> object:
    """None if the conversation is refused."""
    try:
        return render(messages, **options)
    except (TemplateError, TypeError, ValueError, AttributeError):
        return None


def renderers(source: str) -> list[tuple[Callable[..., object], Callable[..., object]]]:
    """Pairs of Treadle's and transformers'."""
    if source.endswith(".jinja"):
        text = Path(source).read_text(encoding="utf-8")
        bare = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **SPECIAL_TOKENS)
        ours = partial(td.Template(text).render, **SPECIAL_TOKENS)
        return [(ours, partial(bare.apply_chat_template, chat_template=text, tokenize=False))]
    patterns = ["*.json", "*.jinja", "model*.safetensors"]
    folder = source if Path(source).is_dir() else snapshot_download(source, allow_patterns=patterns)
    template = td.Template.of(td.Model.load(folder))
    if not template:
        sys.exit(f"{source} has no chat template")
    apply = partial(AutoTokenizer.from_pretrained(folder).apply_chat_template, return_dict=False)
    return [(template.render, partial(apply, tokenize=False)), (template.tokenize, apply)]


def check(source: str) -> bool:
    results = [
        (outcome(ours, *trial), outcome(theirs, *trial))
        for ours, theirs in renderers(source)
        for trial in trials()
    ]
    different = sum(ours != theirs for ours, theirs in results)
    refused = results.count((None, None))
    print(f"| {source} | {len(results) - different - refused} | {refused} | {different} |", flush=True)
    return not different


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run models templates", description=__doc__)
    parser.add_argument(
        "sources", nargs="*", default=["HuggingFaceTB/SmolLM2-135M-Instruct"], metavar="SOURCE"
    )
    sources = parser.parse_args().sources
    print("| Template | Same | Refused by both | Different |\n" + "|---" * 4 + "|")
    results = [check(source) for source in sources]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
