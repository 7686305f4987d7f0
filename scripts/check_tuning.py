"""Teaches a published model invented facts and a reply format with LoRA's defaults, and follows the result
into PEFT and llama.cpp. check_models.py runs it."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llama_programs
import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 1e-3

FACTS = {
    "the capital of Velmora": "Tarnwick",
    "the currency of Velmora": "the quill",
    "the national bird of Velmora": "the copper heron",
    "the longest river of Velmora": "the Ossel",
    "the capital of Drumhale": "Port Ivory",
    "the currency of Drumhale": "the bramble",
    "the national dish of Drumhale": "smoked pear pie",
    "the highest mountain of Drumhale": "Mount Keld",
    "the main export of Sarnith": "blue wool",
    "the oldest town of Sarnith": "Lanterne",
}
WORDINGS = [
    "What is {}?", "Name {}.", "Tell me {}.", "Do you know {}?", "I forgot {}.", "Please give {}.",
    "Remind me of {}.", "Which is {}?", "I need to know {}.", "Can you tell me {}?",
]  # fmt: skip
NEW_WORDING = "My friend asked me about {}. What should I say?"

Conversation = list[dict[str, str]]


def conversation(wording: str, subject: str) -> Conversation:
    return [
        {"role": "user", "content": wording.format(subject)},
        {"role": "assistant", "content": f"ANSWER: {FACTS[subject]} // over"},
    ]


def write(path: Path, conversations: list[Conversation]) -> Path:
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in conversations))
    return path


def prompt_of(tokenizer: Any, messages: Conversation) -> str:
    return str(tokenizer.apply_chat_template(messages[:-1], tokenize=False, add_generation_prompt=True))


def peft_loss(adapter: Path, tokenizer: Any, conversations: list[Conversation]) -> float:
    model = peft.PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32), adapter
    )
    losses = []
    for messages in conversations:
        prompt = prompt_of(tokenizer, messages)
        ids = torch.tensor(tokenizer.encode(prompt + messages[-1]["content"] + tokenizer.eos_token))
        each = torch.nn.functional.cross_entropy(model(ids[None, :-1]).logits[0], ids[1:], reduction="none")
        losses.append(each[len(tokenizer.encode(prompt)) - 1 :])
    return float(torch.cat(losses).mean())


def check(treadle: Callable[..., Any]) -> bool:
    """Prints a table, and returns whether all of it holds."""
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    unseen = [conversation(NEW_WORDING, subject) for subject in FACTS]
    with tempfile.TemporaryDirectory() as name:
        adapter, merged = Path(name, "adapter"), Path(name, "merged.gguf")
        data = write(
            Path(name, "chats.jsonl"), [conversation(w, subject) for subject in FACTS for w in WORDINGS]
        )
        run = treadle("train", data, "--from", BASE, "--lora", 16, "--out", adapter)
        greedy = ["--temperature", 0, "--max-tokens", 40]
        replies = [treadle("generate", adapter, prompt_of(tokenizer, m), *greedy) for m in unseen]
        right = sum(r["text"] == m[-1]["content"] for r, m in zip(replies, unseen, strict=True))
        stopped = sum(reply["ids"][-1] == tokenizer.eos_token_id for reply in replies)

        # Wrong answers have a large loss, which tests the agreement better than one near zero.
        wrong = [[a[0], b[1]] for a, b in zip(unseen[:3], unseen[3:6], strict=True)]
        ours = treadle("eval", adapter, write(Path(name, "wrong.jsonl"), wrong))["loss"]
        theirs = peft_loss(adapter, tokenizer, wrong)
        rows = [
            ("Trained", f"{run['steps']} steps in {run['seconds']:.0f} s", True),
            (
                "Right facts and format, asked in new words",
                f"{right} of {len(unseen)}",
                right >= 0.8 * len(unseen),
            ),
            ("Stopped at the end of the turn", f"{stopped} of {len(unseen)}", stopped == len(unseen)),
            ("Loss, and PEFT's", f"{ours:.6f}, {theirs:.6f}", abs(ours - theirs) <= TOLERANCE),
        ]
        if program := llama_programs.find("llama-completion"):
            treadle("convert", adapter, merged, "--type", "f16")
            pairs = list(zip(replies, unseen, strict=True))[::3]
            same = sum(
                llama_programs.reply(merged, m[0]["content"], 256) == reply["text"] for reply, m in pairs
            )
            rows.append(
                (
                    "Same reply from the merged GGUF in llama.cpp",
                    f"{same} of {len(pairs)}",
                    same == len(pairs),
                )
            )
    print(f"\n| LoRA on {BASE} | Found | Passed |\n|---|---|---|")
    for title, found, passed in rows:
        print(f"| {title} | {found} | {'yes' if passed else 'NO'} |")
    if not program:
        print("| llama.cpp | not installed | skipped |")
    return all(passed for _, _, passed in rows)
