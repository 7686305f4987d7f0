"""Runs llama.cpp's programs, from the folder that LLAMA_CPP names or else from the path."""

import os
import shutil
import subprocess
from pathlib import Path


def find(program: str) -> str | None:
    return shutil.which(program, path=os.environ.get("LLAMA_CPP") or None)


def run(program: str, *arguments: object) -> bytes:
    command = [find(program) or program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False, timeout=300)
    if result.returncode != 0:
        raise RuntimeError(result.stderr.decode(errors="replace")[-2000:])
    return result.stdout


def reply(model: Path, message: str, context: int) -> str:
    """It lays the message out with the file's own template, and must stop by itself."""
    chat = ["--jinja", "--single-turn", "--no-display-prompt", "--no-warmup"]
    limits = ["--temp", 0, "-n", 40, "-t", 1, "-c", context]
    output = run("llama-completion", "-m", model, "-p", message, *chat, *limits)
    return output.decode(errors="replace").replace("[end of text]", "").strip()
