"""An audio model that was built for whole clips runs on 10 ms frames as they arrive.

pip install ".[keras,onnx]"
python examples/streaming_audio.py [FOLDER]
"""

import sys
from pathlib import Path

import keras
import numpy as np
import onnxruntime

import cellfuse

RATE, FRAME = 16_000, 160

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)

# It stands for your trained denoiser. No layer looks ahead in time.
noisy = keras.Input((None, FRAME), name="noisy")
hidden = keras.layers.Conv1D(64, 3, padding="causal", activation="relu")(noisy)
hidden = keras.layers.GRU(96, return_sequences=True, name="memory")(hidden)
model = keras.Model(noisy, keras.layers.Dense(FRAME, name="clean")(hidden))

print(cellfuse.convert(model, folder / "denoiser.onnx", stream=True, require_fused=True))

# One second of a tone in noise stands for the microphone.
tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(RATE) / RATE)
clip = (tone + np.random.default_rng(0).normal(0, 0.1, RATE)).astype(np.float32)
clip = clip.reshape(1, -1, FRAME)

# A stream starts from zeros. The states are the GRU's, and the frames that the convolution needs.
session = onnxruntime.InferenceSession(folder / "denoiser.onnx")
states = {
    port.name: np.zeros([size if isinstance(size, int) else 1 for size in port.shape], np.float32)
    for port in session.get_inputs()[1:]
}
pieces = []
for frame in np.split(clip, clip.shape[1], axis=1):
    clean, *after = session.run(None, {"noisy": frame, **states})
    states = dict(zip(states, after, strict=True))
    pieces.append(clean)

streamed, whole = np.concatenate(pieces, axis=1), model.predict(clip, verbose=0)
np.testing.assert_allclose(streamed, whole, rtol=1e-4, atol=1e-5)
print(f"{len(pieces)} frames agree with the whole clip to {np.abs(streamed - whole).max():.1e}")
