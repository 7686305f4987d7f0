"""Trains on Treadle's own source with build/treadle, and draws that run as the README's docs/run.svg."""

import json
import subprocess
import tempfile
from html import escape
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMAND = "treadle train src/ --out model --minutes 0.4"
WIDTH, MARGIN, LINE = 800, 18, 17  # pixels
PLOT_LEFT, SAMPLE_LINES, COLUMNS = 610, 6, 100
WHITE, GREY, GREEN, BLUE = "#e6edf3", "#8b949e", "#7ee787", "#79c0ff"


def run() -> tuple[list[str], list[dict[str, float]]]:
    """What it printed, but for the progress bar, and its logged steps."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "src").symlink_to(ROOT / "src")
        output = subprocess.check_output(
            f"{ROOT}/build/{COMMAND}", shell=True, cwd=folder, stderr=subprocess.STDOUT, text=True
        )
        steps = [json.loads(line) for line in Path(folder, "model/metrics.jsonl").read_text().splitlines()]
    return [line for line in output.splitlines() if line[3:10] != "%  step"], steps


def text(x: float, y: float, words: str, colour: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" xml:space="preserve">{escape(words)}</text>'


def plot(steps: list[dict[str, float]], top: float, bottom: float) -> list[str]:
    right, highest = WIDTH - MARGIN, max(step["loss"] for step in steps)
    across, up = (right - PLOT_LEFT) / steps[-1]["step"], (bottom - top) / highest
    points = " ".join(f"{PLOT_LEFT + s['step'] * across:.1f},{bottom - s['loss'] * up:.1f}" for s in steps)
    return [
        f'<path d="M{PLOT_LEFT} {top}V{bottom}H{right}" fill="none" stroke="{GREY}"/>',
        f'<polyline fill="none" stroke="{GREEN}" stroke-width="1.5" points="{points}"/>',
        text(right - 32, top + 12, "loss", GREEN),
    ]


def draw(printed: list[str], steps: list[dict[str, float]]) -> str:
    lines = [f"$ {COMMAND}", *printed]
    sample = lines.index("Sample")
    lines = [line[:COLUMNS] for line in lines[: sample + 1 + SAMPLE_LINES]]
    progress = [i for i, line in enumerate(lines) if line.startswith("step ")]
    colours = {0: GREEN} | dict.fromkeys(progress, GREY) | dict.fromkeys(range(sample + 1, len(lines)), BLUE)
    tops = [MARGIN + LINE * i for i in range(len(lines) + 1)]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{tops[-1] + MARGIN}"',
        f'  viewBox="0 0 {WIDTH} {tops[-1] + MARGIN}" font-size="12.5"',
        '  font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace">',
        '<rect width="100%" height="100%" rx="8" fill="#161b22"/>',
        *(text(MARGIN, tops[i] + 13, line, colours.get(i, WHITE)) for i, line in enumerate(lines)),
        *plot(steps, tops[progress[0] - 1] + 6, tops[sample] + 8),
        "</svg>\n",
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    (ROOT / "docs/run.svg").write_text(draw(*run()))
