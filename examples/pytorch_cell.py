"""A cell that is written out in PyTorch becomes one ONNX LSTM node.

pip install ".[onnx]" torch
python examples/pytorch_cell.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import cellfuse

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)


class OwnLstm(torch.nn.Module):
    """With a gate order of its own, a forget bias and peepholes, none of which nn.LSTM has."""

    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        self.units = units
        self.gates = torch.nn.Linear(features + units, 4 * units)
        self.peepholes = torch.nn.Parameter(0.1 * torch.randn(3, units))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = x.new_zeros(x.size(1), self.units)
        c = torch.zeros_like(h)
        outputs = []
        for t in range(x.size(0)):
            f, o, i, g = self.gates(torch.cat([x[t], h], dim=1)).chunk(4, dim=1)
            kept = torch.sigmoid(f + 1 + self.peepholes[0] * c) * c
            c = kept + torch.sigmoid(i + self.peepholes[1] * c) * torch.tanh(g)
            h = torch.sigmoid(o + self.peepholes[2] * c) * torch.tanh(c)
            outputs.append(h)
        return torch.stack(outputs)


model = OwnLstm(features=40, units=64).eval()

# Scripting keeps the loop, and so any length. A trace would fuse too, at the traced length.
torch.onnx.export(
    torch.jit.script(model),
    (torch.zeros(5, 2, 40),),
    folder / "cell.onnx",
    dynamo=False,
    input_names=["x"],
    output_names=["y"],
    dynamic_axes={"x": {0: "T", 1: "B"}},
)
result = cellfuse.convert(folder / "cell.onnx", folder / "cell.fused.onnx", require_fused=True)
print(result)

x = torch.randn(100, 3, 40)
[y] = onnxruntime.InferenceSession(folder / "cell.fused.onnx").run(None, {"x": x.numpy()})
np.testing.assert_allclose(y, model(x).detach().numpy(), rtol=1e-4, atol=1e-5)
print("The fused node agrees with PyTorch. Against the exported loop:")

comparison = cellfuse.compare(folder / "cell.onnx", result)
print(comparison)
sys.exit(not comparison.ok)
