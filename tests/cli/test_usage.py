"""What every command shares: help, wrong usage, and a standard output that fails."""

import os
import re
import signal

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


def test_a_full_standard_output_is_an_error(treadle):
    with open("/dev/full", "w") as full:
        assert "standard output: cannot write: No space" in treadle.error("--version", stdout=full)


def test_a_closed_pipe_ends_quietly(treadle):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert treadle("inspect", "--help", stdout=pipe, status=-signal.SIGPIPE).stderr == ""
