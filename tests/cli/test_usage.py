"""What every command shares: help, wrong usage, progress, and a standard output that fails."""

import contextlib
import fcntl
import os
import re
import signal
import struct
import subprocess
import termios

import pytest


def test_the_version_is_printed(treadle):
    assert re.fullmatch(r"treadle \d+\.\d+\.\d+\n", treadle("--version").stdout)


def test_every_command_has_help_with_an_example(treadle):
    commands = re.findall(r"^  ([a-z]\S*)  ", treadle("--help").stdout, re.MULTILINE)
    assert "inspect" in commands
    for command in commands:
        text = treadle(command, "--help").stdout
        assert "--json" in text
        assert f"treadle {command} " in text.split("Example:")[1]
        assert treadle("help", command).stdout == text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no command"),
        (["fly"], 'no command "fly"'),
        (["--json", "inspect"], "a command must come before --json"),
        (["inspect"], "FILE is missing"),
        (["inspect", "a", "b"], '"b" is one argument too many'),
        (["inspect", "a", "--jsn"], "no option --jsn"),
        (["inspect", "-a"], "put -- before"),
        (["inspect", "a", "--json=1"], "--json takes no value"),
        (["eval", "m", "f", "--threads"], "--threads needs a value"),
        (["eval", "m", "f", "--threads", "--json"], "--threads needs a value"),
        (["eval", "m", "f", "--threads="], "--threads needs a value"),
        (["eval", "m", "f", "--threads", "0"], "at least 1"),
        (["eval", "m", "f", "--threads", "9" * 30], "at most"),
        (["eval", "m", "f", "--threads", "2x"], "whole number"),
        (["eval", "m", "f", "--threads", " 2"], "whole number"),
        (["eval", "m", "f", "--device", "cp"], "one of cpu|cuda|opencl"),
        *[
            (["generate", "m", "p", "--temperature", text], "takes a number")
            for text in ("nan", "0,5", "1e999", "0x1")
        ],
    ],
)
def test_wrong_usage_is_one_line_and_status_2(treadle, arguments, cause):
    message = treadle.error(*arguments, status=2)
    assert cause in message
    assert message.endswith("--help\n")


@pytest.mark.parametrize("operands", [["--", "-absent"], [""]])
def test_an_odd_operand_reaches_the_command(treadle, operands):
    assert f"{operands[-1]}: cannot open" in treadle.error("inspect", *operands)


@pytest.mark.parametrize("variable", ["POSIXLY_CORRECT", "POSIX_ME_HARDER"])
def test_options_may_follow_operands_whatever_the_environment(treadle, variable):
    assert "absent: cannot open" in treadle.error("inspect", "absent", "--json", env={variable: "1"})


def test_a_full_standard_output_is_an_error(treadle):
    with open("/dev/full", "w") as full:
        assert "standard output: cannot write: No space" in treadle.error("--version", stdout=full)


def test_a_closed_pipe_ends_quietly(treadle):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert treadle("inspect", "--help", stdout=pipe, status=-signal.SIGPIPE).stderr == ""


def on_terminal(treadle, arguments, columns, environment):
    """What the command writes to a terminal of that width as its standard error."""
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    command = [treadle.path, *map(str, arguments)]
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=environment) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):
            while piece := file.read(4096):
                shown += piece
    assert process.returncode == 0, shown
    return shown.decode()


@pytest.fixture
def short_run(tmp_path):
    (tmp_path / "text").write_text("Some words to learn from.\n" * 200)
    options = ["--layers", 1, "--dim", 32, "--heads", 2, "--context", 16, "--batch", 2, "--steps", 3]
    return ["train", tmp_path / "text", "--out", tmp_path / "model", *options]


@pytest.mark.parametrize(("columns", "no_color"), [(30, ""), (160, ""), (160, "1")])
def test_the_bar_fits_the_terminal_and_honours_no_color(treadle, short_run, columns, no_color):
    shown = on_terminal(treadle, short_run, columns, {"TERM": "xterm", "NO_COLOR": no_color})
    bars = re.findall(r"\r([^\r\n]+)\x1b\[K", shown)
    assert "100%" in bars[-1]
    assert all(len(re.sub(r"\x1b\[\d+m", "", bar)) < columns for bar in bars)
    assert ("\x1b[36m" in shown) == (columns == 160 and not no_color)


def test_progress_is_plain_lines_elsewhere(treadle, short_run):
    shown = treadle(*short_run, encoding=None).stderr
    assert b"100%" in shown
    assert not re.search(rb"[\r\x1b]", shown)
