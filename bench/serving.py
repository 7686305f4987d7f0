"""Times eight concurrent requests, in `treadle serve` and in each llama-server or llama-batched-bench given.

A round is eight streamed completions of different prompts, which no cache has seen. A figure is all their
tokens, read and made, over the time until the last ends: the median of the rounds, after one to warm up.
llama-batched-bench does the same passes with no HTTP or sampling. Give builds made for this machine.
"""

import argparse
import contextlib
import http.client
import json
import random
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from common import add_common_options, describe_machine, output_of, print_table, verdict
from running import Case, file_of

CHATS, TARGET, START_SECONDS = 8, 1.5, 120
CASES = [Case("small", "q8_0"), Case("small", "q4_0"), Case("large", "q4_k_m")]
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "seed": 1, "ignore_eos": True}
PLAIN_IDS = range(50, 95)  # these models' tokens for ASCII letters and signs


def partial_characters(path: Path) -> list[int]:
    """A model's tokens that are not whole UTF-8. llama-server fails on a reply that has a stray one."""
    import treadle as td

    model = td.Model.load(path)
    return [token for token in range(model.logits([0]).shape[-1]) if "\ufffd" in model.detokenize([token])]


def is_ready(port: int) -> bool:
    with (
        contextlib.suppress(OSError),
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link,
    ):
        link.request("GET", "/health")
        return link.getresponse().status == 200
    return False


@contextlib.contextmanager
def started(*command: object) -> Iterator[int]:
    """Runs a server on a free port, and gives that."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [*map(str, command), "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"this did not start: {' '.join(words)}")
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def complete(port: int, banned: list[int], prompt: list[int], new: int) -> str:
    request = {"prompt": prompt, "max_tokens": new, "stream": True, "stream_options": {"include_usage": True}}
    request["logit_bias"] = dict.fromkeys(banned, -100)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        link.request("POST", "/v1/completions", json.dumps(request | SAMPLING))
        body = link.getresponse().read()
    events = [json.loads(line[6:]) for line in body.split(b"\n") if line.startswith(b"data: {")]
    usage = events[-1].get("usage") if events else None
    if not usage or (usage["prompt_tokens"], usage["completion_tokens"]) != (len(prompt), new):
        sys.exit(f"a server did other work than it was asked for: {body[-300:]!r}")
    return "".join(choice["text"] for event in events for choice in event["choices"])


def server_speed(port: int, path: Path, options: argparse.Namespace, repeats: bool = False) -> float:
    """If it `repeats`, a request must give the same text alone."""
    chosen, seconds = random.Random(0), []
    ask = partial(complete, port, partial_characters(path))
    with ThreadPoolExecutor(CHATS) as pool:
        for new in [CHATS] + [options.new] * options.repetitions:
            prompts = [chosen.choices(PLAIN_IDS, k=options.prompt) for _ in range(CHATS)]
            start = time.perf_counter()
            texts = list(pool.map(ask, prompts, [new] * CHATS))
            seconds.append(time.perf_counter() - start)
            if repeats and len(seconds) == 1 and ask(prompts[0], new) != texts[0]:
                sys.exit("a seeded request gave another text alone")
    return float(CHATS * (options.prompt + options.new) / statistics.median(seconds[1:]))


def peer_speed(peer: Path, path: Path, options: argparse.Namespace) -> float:
    context = CHATS * (options.prompt + options.new + 1)
    shared = ["-m", path, "-t", options.threads, "-c", context]
    if "batched" not in peer.name:
        with started(peer, *shared, "-np", CHATS, "--cache-ram", 0) as port:
            return server_speed(port, path, options)
    rounds = ",".join([str(CHATS)] * options.repetitions)
    work = ["-npp", options.prompt, "-ntg", options.new, "-npl", rounds]
    lines = output_of(peer, *shared, *work, "--output-format", "jsonl").splitlines()
    return float(statistics.median(json.loads(line)["speed"] for line in lines if line.startswith("{")))


def speed_row(path: Path, options: argparse.Namespace) -> list[str]:
    with started(options.build / "treadle", "serve", path, "--threads", options.threads) as port:
        ours = server_speed(port, path, options, repeats=True)
    peers = [peer_speed(peer, path, options) for peer in options.peers]
    ratios = [f"{speed:,.0f}: {verdict(ours / speed, at_least=TARGET)}" for speed in peers]
    return [path.stem, f"{ours:,.0f}", *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench serving", description=__doc__)
    parser.add_argument("peers", nargs="*", type=Path, metavar="LLAMA_PROGRAM")
    parser.add_argument(
        "--files", nargs="+", type=Path, help="GGUF files (default: three of the running benchmark's)"
    )
    parser.add_argument("--prompt", type=int, default=32, help="tokens in each prompt (default: 32)")
    parser.add_argument("--new", type=int, default=64, help="tokens in each reply (default: 64)")
    parser.add_argument("--repetitions", type=int, default=3, help="(default: 3)")
    add_common_options(parser)
    options = parser.parse_args()
    files = options.files or [file_of(case, options) for case in CASES]
    print(f"{describe_machine(options)}.\n")
    titles = ["Tokens a second", "Treadle", *(peer.name for peer in options.peers)]
    print_table(titles, [speed_row(path, options) for path in files])


if __name__ == "__main__":
    main()
