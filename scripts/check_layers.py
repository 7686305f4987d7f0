"""Checks that each folder includes only the folders before it, and that programs use only public headers."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The folders of one row may not include each other.
LAYERS = [
    ["src/base"],
    ["src/expr"],
    ["src/device"],
    ["src/device/cpu", "src/device/gpu"],
    ["src/tensor"],
    ["src/graph"],
    ["src/ops"],
    ["src/format"],
    ["src/nn"],
    ["src/text"],
    ["src/onnx"],
    ["src/lm"],
    ["src/train"],
]
RANKS = {folder: rank for rank, row in enumerate(LAYERS) for folder in row}
PROGRAMS = ["cli", "examples", "bench"]

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
DECLARATION = re.compile(r"^\w[^(\n]*\b(td_\w+)\([^;{]*\)[^;{]*;", re.MULTILINE)
DEFINITION = re.compile(r"^\w[^(\n]*\b(td_\w+)\([^;{]*\) \{", re.MULTILINE)


def sources(folder: str) -> list[Path]:
    return sorted(Path(folder).rglob("*.[ch]"))


def includes(path: Path) -> Iterator[tuple[int, Path]]:
    """Each file of ours that `path` includes, with the line that does."""
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := INCLUDE.match(line):
            places = (base / match[1] for base in (path.parent, Path("include"), Path("src"), Path()))
            if found := next((place for place in places if place.is_file()), None):
                yield number, found.resolve().relative_to(Path.cwd())


def assign_layers() -> dict[Path, str]:
    """Every library file's folder. A public header's is the first that defines one of its functions."""
    layers = {}
    definers: dict[str, str] = {}
    for path in sources("src"):
        layers[path] = next((str(parent) for parent in path.parents if str(parent) in RANKS), "")
        if not layers[path]:
            sys.exit(f"{path}: its folder has no place in scripts/check_layers.py")
        definers |= dict.fromkeys(DEFINITION.findall(path.read_text()), layers[path])
    for path in sources("include"):
        folders = [definers[name] for name in DECLARATION.findall(path.read_text()) if name in definers]
        layers[path] = min(folders, key=RANKS.__getitem__, default=LAYERS[-1][0])
    return layers


def faults() -> Iterator[str]:
    layers = assign_layers()
    for path, layer in layers.items():
        for line, included in includes(path):
            other = layers.get(included, included.parts[0])
            if other != layer and RANKS.get(other, len(LAYERS)) >= RANKS[layer]:
                yield f"{path}:{line}: {layer} may not include {included}, which belongs to {other}"
    for folder in ["include", *PROGRAMS]:
        for path in sources(folder):
            for line, included in includes(path):
                if included.parts[0] not in ("include", folder):
                    yield f"{path}:{line}: {folder} may include only public headers, not {included}"
    umbrella = Path("include/treadle/treadle.h")
    for path in set(sources("include")) - {umbrella, *(included for _, included in includes(umbrella))}:
        yield f"{umbrella}: {path} is missing from it"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
