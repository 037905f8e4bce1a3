"""A Keras text classifier with masking becomes ONNX with one bidirectional LSTM.

pip install ".[keras,onnx]"
python examples/masked_classifier.py [FOLDER]
"""

import sys
from pathlib import Path

import keras
import numpy as np
import onnxruntime

import cellfuse

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)

# It stands for your trained model. The token 0 is padding, which the LSTM skips.
# Keras 3.16 warns that the layer destroys the mask. It uses it, and only does not hand it on.
tokens = keras.Input((None,), dtype="int32", name="tokens")
hidden = keras.layers.Embedding(5000, 32, mask_zero=True)(tokens)
hidden = keras.layers.Bidirectional(keras.layers.LSTM(48), name="encoder")(hidden)
model = keras.Model(tokens, keras.layers.Dense(3, activation="softmax", name="classes")(hidden))

result = cellfuse.convert(model, folder / "classifier.onnx", require_fused=True)
print(result)

# Padding may be anywhere: these rows are the same sentence.
rows = np.array([[0, 0, 7, 42, 9], [7, 42, 9, 0, 0], [7, 0, 42, 0, 9]], np.int32)
session = onnxruntime.InferenceSession(folder / "classifier.onnx")
print(session.run(["classes"], {"tokens": rows})[0])

comparison = cellfuse.compare(model, result)
print(comparison)
sys.exit(not comparison.ok)
