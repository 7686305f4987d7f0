"""The examples give what they claim."""

import gzip
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

PICTURES = Path("/usr/share/datasets/fashion-mnist")  # from Debian's dataset-fashion-mnist


def run(*command, status=0):
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=600)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stderr if status else result.stdout


@pytest.fixture
def build(treadle):
    return Path(treadle.path).parent


def test_builders_and_views_print_their_values(build):
    assert run(build / "examples/builders_and_views") == Path(__file__).with_name("views.txt").read_text()


def test_the_classifier_names_most_unseen_garments(build, tmp_path):
    files = [tmp_path / "t10k-images-idx3-ubyte", tmp_path / "t10k-labels-idx1-ubyte"]
    for file in files:
        file.write_bytes(gzip.decompress((PICTURES / f"{file.name}.gz").read_bytes()))
    assert float(run(build / "examples/classifier", *files).split()[-1]) > 0.82  # a guess gives 0.1

    files[1].write_bytes(files[1].read_bytes()[:-1])
    assert f"{files[1]}: it cannot be read" in run(build / "examples/classifier", *files, status=1)


def test_the_custom_block_learns_to_echo_digits(build):
    loss, _, digits = run(build / "examples/custom_block").splitlines()
    assert float(loss.split()[-1]) < 0.05
    assert "".join(re.findall(r"\d", digits)) == "3141592653"


def test_the_picture_of_heat_is_numpys(build, tmp_path):
    run(build / "examples/heat", tmp_path / "heat.ppm")
    rows, columns = np.ogrid[-90:90, -80:160]
    u = ((rows**2 + columns**2 >= 40**2) & (rows**2 + columns**2 < 60**2)).astype(float)
    for _ in range(200):
        p = np.pad(u, 1, "edge")
        u += 0.2 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)
    header, _, pixels = (tmp_path / "heat.ppm").read_bytes().partition(b"255\n")
    assert header == b"P6\n240 180\n"
    expected = 255 * np.clip(3 * u[..., None] - np.arange(3), 0, 1)
    np.testing.assert_allclose(np.frombuffer(pixels, np.uint8).reshape(180, 240, 3), expected, atol=0.51)


def test_the_custom_activation_learns_a_wave_and_its_frequencies(build):
    error, frequency = (
        float(line.split()[-1]) for line in run(build / "examples/custom_activation").splitlines()
    )
    assert error < 0.01  # a straight line gives 0.5
    assert frequency > 2.1


def test_the_writer_cancels_the_trainer_once_the_text_is_learnt(build):
    output = run(build / "examples/train_while_generating")
    assert output.count("step ") > 1
    assert output.endswith(": Press the treadle, throw the shuttle, beat the weft. \ntraining: cancelled\n")
