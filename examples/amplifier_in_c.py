"""A guitar amplifier's LSTM becomes plain C, and amplify.c streams a note through it.

pip install . onnx torch
python examples/amplifier_in_c.py [FOLDER]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import cellfuse


class Amplifier(nn.Module):
    """It stands for your trained model, which learns what to add to each sample."""

    def __init__(self) -> None:
        super().__init__()
        self.memory = nn.LSTM(1, 32, batch_first=True)
        self.level = nn.Linear(32, 1)

    def forward(self, dry: torch.Tensor) -> torch.Tensor:
        wet: torch.Tensor = dry + self.level(self.memory(dry)[0])
        return wet


folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
model = Amplifier().eval()
torch.onnx.export(
    model,
    (torch.zeros(1, 8, 1),),
    folder / "amplifier.onnx",
    input_names=["dry"],
    output_names=["wet"],
    dynamic_axes={"dry": {1: "samples"}},
    dynamo=False,
)
print(cellfuse.convert(folder / "amplifier.onnx", folder / "amplifier.c", stream=True))

program = folder.absolute() / "amplify"
sources = [Path(__file__).with_name("amplify.c"), folder / "amplifier.c"]
subprocess.run(
    ["cc", "-O2", "-march=native", "-I", folder, *sources, "-o", program, "-lm"], check=True
)

seconds = np.arange(12_000, dtype=np.float32) / 48_000
note = np.sin(2 * np.pi * 110 * seconds) * np.exp(-8 * seconds)
played = subprocess.run([program], input=note.tobytes(), capture_output=True, check=True)
streamed = np.frombuffer(played.stdout, np.float32)

whole = model(torch.from_numpy(note)[None, :, None]).detach().numpy().ravel()
np.testing.assert_allclose(streamed, whole, rtol=1e-4, atol=1e-5)
print(f"{len(streamed)} samples agree with PyTorch to {np.abs(streamed - whole).max():.1e}")
