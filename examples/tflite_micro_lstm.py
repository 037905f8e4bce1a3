"""A Keras 3 LSTM becomes a fused TFLite Micro model, and a C array for firmware.

pip install ".[keras,micro]"
python examples/tflite_micro_lstm.py [FOLDER]
"""

import sys
import textwrap
from pathlib import Path

import keras

import cellfuse

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)

# It stands for your trained keyword spotter.
frames = keras.Input((None, 13), name="frames")
hidden = keras.layers.LSTM(24, name="encoder")(frames)
model = keras.Model(frames, keras.layers.Dense(4, activation="softmax", name="keyword")(hidden))

# Micro needs every size: here one clip of 49 frames.
result = cellfuse.convert(
    model,
    folder / "keywords.tflite",
    target="tflite-micro",
    shapes={"frames": [1, 49, 13]},
    require_fused=True,
)
print(result)

array = textwrap.fill(", ".join(f"0x{byte:02x}" for byte in result.data), width=96)
(folder / "keywords_model.h").write_text(
    f"alignas(16) const unsigned char kKeywordsModel[] = {{\n{array}\n}};\n"
)

comparison = cellfuse.compare(model, result, runtime="tflite-micro")
print(comparison)
sys.exit(not comparison.ok)
