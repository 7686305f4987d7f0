"""Every fenced block of the manual, and every example of --help, runs against an installed Treadle.

A page's blocks of one language run in order, in a folder of the reader's files (reader.py). Where a `text`
block follows, that is what was printed, with `...` for anything. stand_ins.py has all that is not run as
it is written.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import reader
import stand_ins
from pages import PAGES, ROOT, Block, blocks_of, commands_of, help_of

from serving import PATIENCE, Server

END_OF_BLOCK = "\f"
AFTER_C_BLOCK = f'if (td_error(c)) return fputs(td_error_message(c), stderr), 1;\nputs("{END_OF_BLOCK}");\n'
SHELL = ["bash", "-euo", "pipefail", "-c"]
COMPILE = "cc -std=c11 -Wall -Werror -Wno-unused example.c -o example $(pkg-config --cflags --libs treadle)"


@pytest.fixture(scope="module")
def home(treadle, tmp_path_factory):
    """An installation, the command that stands before it, the reader's files and a hub cache."""
    home, build = tmp_path_factory.mktemp("home"), Path(treadle.path).parent
    treadle.install(home / "installed")
    reader.write_files(treadle, home / "files")
    reader.write_hub_cache(home / "files/my-model", home / "hub")
    (home / "files/build").mkdir()
    (home / "files/build/tests").symlink_to(build / "tests")
    (home / "files/build/treadle").write_text(stand_ins.COMMAND)
    (home / "files/build/treadle").chmod(0o755)
    return home


@pytest.fixture
def desk(treadle, home, tmp_path):
    with contextlib.ExitStack() as servers:
        yield Desk(Path(treadle.path).parent, home, tmp_path, servers)


def check_printed(block, printed):
    if block.shown is not None:
        pattern = ".*".join(map(re.escape, block.shown.strip("\n").split("...")))
        assert re.fullmatch(pattern, printed.strip("\n"), re.DOTALL), f"{block.place} printed:\n{printed}"


class Desk:
    """Where one page is tried. Each `try_` method takes the page's blocks in that language."""

    def __init__(self, build, home, scratch, servers):
        self.home, self.scratch, self.servers = home, scratch, servers
        self.port, self.exports = None, ""
        libraries = next((home / "installed").rglob("libtreadle.a")).parent
        variables = {
            "BUILD": build,
            "CHECKOUT": ROOT,
            "CMAKE_PREFIX_PATH": home / "installed",
            "HF_HUB_CACHE": home / "hub",
            "HOME": scratch,
            "INSTALLED": home / "installed",
            "KEY": "a-key",
            "LD_LIBRARY_PATH": libraries,
            "PATH": f"{home}/files/build:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": libraries / "pkgconfig",
            "PYTHONPATH": build / "python",
        }
        self.environment = os.environ | {name: str(value) for name, value in variables.items()}

    def folder(self, language):
        if not (self.scratch / language).exists():
            shutil.copytree(self.home / "files", self.scratch / language, symlinks=True)
        return self.scratch / language

    def start(self, command, folder, **options):
        """On one core, so that there is one thread."""
        pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *SHELL, self.exports + command]
        return subprocess.Popen(pinned, cwd=folder, env=self.environment, stdout=subprocess.PIPE, **options)

    def run(self, command, folder, place, refusal=False):
        """What the command prints: its results, or if it is to refuse, its message."""
        with self.start(command, folder, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                results, messages = (
                    x.decode(errors="replace") for x in process.communicate(b"Hi\n", PATIENCE)
                )
            finally:
                process.kill()
        assert (process.returncode != 0) == refusal, f"{place}: {command}\n{results}{messages}"
        return messages if refusal else results

    def serve(self, command, folder):
        process = self.servers.enter_context(self.start(command.removesuffix("&"), folder))
        self.servers.callback(process.kill)
        self.port = Server(process).port

    def addressed(self, code, place):
        """The code, talking to the page's own server. It may name no other."""
        for address in re.findall(r"https?://([^/\s\"']+)", code):
            assert self.port and address == "127.0.0.1:8080", f"{place} would reach {address}"
        return code.replace("127.0.0.1:8080", f"127.0.0.1:{self.port}")

    def try_kernel(self, blocks, _page):
        """Each becomes NAME.kernel among the reader's files, for the commands after it."""
        for block in blocks:
            name = re.search(r"kernel (\w+)", block.code)[1]
            (self.folder("sh") / f"{name}.kernel").write_text(block.code)
            load = f"python -c 'import treadle; treadle.Kernel.load(\"{name}.kernel\")'"
            self.run(load, self.folder("sh"), block.place)

    def try_sh(self, blocks, _page):
        for block in blocks:
            printed, folder, commands = "", self.folder("sh"), commands_of(block.code)
            for written in commands:
                command = self.addressed(stand_ins.changed(written, stand_ins.SHELL), block.place)
                refusal = written is commands[-1] and (block.shown or "").startswith("treadle: ")
                if re.search(r"\btreadle serve ", command) and not refusal:
                    self.serve(command, folder)
                else:
                    printed += self.run(command, folder, block.place, refusal)
                if command.startswith("export "):
                    self.exports += f"{command}\n"
            check_printed(block, printed)
        self.exports = ""

    def try_c(self, blocks, page):
        """A whole program runs where the page's commands ran. Fragments join, in nested scopes."""
        definitions, statements, fragments = "", "", []
        for block in blocks:
            code = self.program_text(block)
            if source := next((v for k, v in stand_ins.EXCERPTS.items() if code.startswith(k)), None):
                assert block.code in (ROOT / source).read_text(), f"{block.place} is not in {source}"
            elif "int main(" in code:
                self.run_c(code, [block], self.folder("sh"))
            elif code.startswith(("static ", "typedef ")):
                definitions += code
            else:
                fragments.append(block)
                statements += f"{{\n{code}{AFTER_C_BLOCK}"
        if fragments:
            program = f"""#include <string.h>
                #include <treadle/treadle.h>
                {definitions}
                int main(void) {{
                    td_context *c = td_context_create((td_context_options){{0}});
                    {reader.GIVEN_IN_C.get(page, "")}
                    {statements}
                    {"}" * len(fragments)}
                }}"""
            self.run_c(program, fragments, self.folder("c"))

    def try_python(self, blocks, page):
        given = f"import numpy as np\nimport treadle as td\n{reader.GIVEN_IN_PYTHON.get(page, '')}\n"
        program = given + f"print({END_OF_BLOCK!r})\n".join(map(self.program_text, blocks))
        (self.folder("python") / "example.py").write_text(program)
        self.run_program("python example.py", blocks, self.folder("python"))

    def try_cmake(self, blocks, _page):
        start = (
            "cmake_minimum_required(VERSION 3.18)\nproject(program C)\nadd_executable(program program.c)\n"
        )
        for block in blocks:
            (self.folder("cmake") / "CMakeLists.txt").write_text(start + block.code)
            command = "cmake -B made -G Ninja >&2 && cmake --build made >&2 && made/program"
            self.run_program(command, [block], self.folder("cmake"))

    def try_json(self, blocks, _page):
        for block in blocks:
            json.loads(block.code)

    def program_text(self, block):
        changes = stand_ins.PROGRAMS if block.shown is None else []
        return self.addressed(stand_ins.changed(block.code, changes), block.place)

    def run_c(self, program, blocks, folder):
        (folder / "example.c").write_text(program)
        self.run_program(f"{COMPILE} && ./example", blocks, folder)

    def run_program(self, command, blocks, folder):
        printed = self.run(command, folder, blocks[0].place).split(END_OF_BLOCK)
        assert len(printed) >= len(blocks)
        for block, part in zip(blocks, printed, strict=False):
            check_printed(block, part)


LANGUAGES = [name.removeprefix("try_") for name in vars(Desk) if name.startswith("try_")]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.stem)
def test_a_page_runs_and_prints_what_it_shows(desk, page):
    blocks = blocks_of(page)
    for block in blocks:
        assert block.language in LANGUAGES, f"{block.place}: mark it as text or one of {LANGUAGES}"
    for language in LANGUAGES:
        if chosen := [block for block in blocks if block.language == language]:
            getattr(desk, f"try_{language}")(chosen, page.stem)


def test_the_examples_of_each_commands_help_run(desk, treadle):
    for name, text in help_of(treadle).items():
        if kernel := re.search(r"^  kernel .*?^  }", text, re.DOTALL | re.MULTILINE):
            desk.try_kernel([Block(name, "kernel", kernel[0])], name)
        desk.try_sh([Block(f"{name} --help", "sh", text.split("\nExample:\n")[1])], name)
        shutil.rmtree(desk.folder("sh"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```\ntreadle devices\n```", "mark it as"),
        ("```sh\ntreadle devices --all | cat\n```", "--all"),
        ("```sh\necho 1\n```\n```text\n2\n```", "printed"),
        ("```c\ntd_exp(c, NULL);\n```", "exp"),
        ("```python\nprint(td.ones(2).shape)\n```\n```text\n(3,)\n```", "printed"),
        ("```sh\n: http://127.0.0.1:8080\n```", "would reach"),
    ],
)
def test_a_wrong_page_fails(desk, tmp_path, text, complaint):
    (tmp_path / "wrong.md").write_text(text)
    with pytest.raises(AssertionError, match=complaint):
        test_a_page_runs_and_prints_what_it_shows(desk, tmp_path / "wrong.md")
