"""The manual's pages, and the fenced blocks on them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(r"^( *)(```+|~~~+)(.*)\n((?:.*\n)*?)\1\2$", re.MULTILINE)


@dataclass
class Block:
    place: str
    language: str
    code: str
    shown: str | None = None  # what it prints


def blocks_of(page):
    """A `text` block is not one of them: it is what the block before it prints."""
    text, blocks = page.read_text(), []
    for fence in FENCE.finditer(text):
        place = f"{page.name}:{len(text[: fence.start()].splitlines()) + 1}"
        code = re.sub(f"(?m)^{fence[1]}", "", fence[4])
        if fence[3] == "text":
            assert blocks and blocks[-1].shown is None, f"{place}: no block before this one prints it"
            blocks[-1].shown = code
        else:
            blocks.append(Block(place, fence[3], code))
    assert not re.search("```|~~~", FENCE.sub("", text)), f"{page.name} has a stray fence"
    return blocks


def commands_of(code):
    """A shell block's lines, without comments, and joined where one ends in a backslash."""
    lines = (re.sub(r"(^|\s+)# .*", "", line) for line in code.replace("\\\n", " ").splitlines())
    return [line for line in lines if line]


def help_of(treadle):
    """Each command's help, which is also its part of the man page."""
    names = re.findall(r"^  ([a-z][a-z-]+)  ", treadle("--help").stdout, re.MULTILINE)
    return {name: treadle(name, "--help").stdout for name in names}
