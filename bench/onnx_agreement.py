"""Compares Treadle with ONNX Runtime on MiniLM, MobileNetV2, ResNet-18 and GPT-2, at several sizes.

The error is the largest difference over the largest magnitude among ONNX Runtime's results.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

import treadle as td
from common import print_table, verdict
from onnx_exports import SUBJECTS, Subject


def errors_of(subject: Subject, path: Path) -> list[float]:
    ours, theirs = td.OnnxModel(path), onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    errors = []
    for size in subject.checked:
        inputs = subject.inputs(*size)
        (got,), (expected,) = ours(**inputs), theirs.run(None, inputs)
        same_shape = got.shape == expected.shape
        errors.append(np.abs(got.numpy() - expected).max() / np.abs(expected).max() if same_shape else np.inf)
    return errors


def main(names: list[str]) -> int:
    rows, passed = [], True
    for name in names or SUBJECTS:
        subject = SUBJECTS[name]
        exporters = {subject.path(False): "TorchScript", subject.path(True): "torch.export"}
        for path, exporter in exporters.items():
            error = float(np.max(errors_of(subject, path)))
            passed &= error <= subject.tolerance
            sizes = ", ".join(f"{batch} x {size}" for batch, size in subject.checked)
            source = exporter if len(exporters) > 1 else "published"
            rows.append([name, source, sizes, verdict(error, at_most=subject.tolerance, form=".1e")])
    print_table(["ONNX model", "File", "Batch x size", "Largest error"], rows)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
