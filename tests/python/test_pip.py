"""pip installs the package from a git URL, and it works away from the checkout."""

import os
import platform
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "TREADLE_ISA")}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_pip_installs_from_a_git_url(tmp_path):
    # A repository of the files as they are now, committed or not.
    git = ["git", f"--git-dir={tmp_path}/treadle", "-c", "user.name=test", "-c", "user.email="]
    run(*git, "init", "--bare")
    run(*git, f"--work-tree={ROOT}", "add", "--all")
    run(*git, f"--work-tree={ROOT}", "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot")

    # One set of kernels, unoptimised, proves the packaging at a small part of the cost.
    kernels = "neon" if platform.machine() == "aarch64" else "generic"
    cheap = [f"cmake.define.TREADLE_KERNELS={kernels}", "cmake.build-type=None"]
    python = tmp_path / "environment/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", python.parents[1])
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        *(f"--config-settings={setting}" for setting in cheap),
        f"git+file://{tmp_path}/treadle",
        env=CLEAN,
    )

    program = "import treadle as td; print(td.__file__, td.isa(), td.sum(td.tensor([1, 2]) * 2).item())"
    path, *output = run(python, "-I", "-c", program, cwd=tmp_path, env=CLEAN).split()
    assert output == [kernels, "6"]
    assert Path(path).is_relative_to(tmp_path)
    assert Path(path).with_name("py.typed").is_file()
