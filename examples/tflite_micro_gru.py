"""A Keras 3 GRU is trained, and becomes an int8 model for firmware with TFLite Micro.

pip install ".[keras,micro]"
python examples/tflite_micro_gru.py [FOLDER]
"""

import sys
from pathlib import Path

import keras
import numpy as np

import cellfuse

FRAMES, BANDS, KEYWORDS = 24, 8, 4

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)

# They stand for your recordings: each keyword is a sweep through the bands, in noise.
random = np.random.default_rng(0)
labels = random.integers(KEYWORDS, size=512)
sweeps = np.outer([-0.6, -0.3, 0.3, 0.6], np.arange(FRAMES))[labels, :, None]
clips = np.cos(sweeps + np.arange(BANDS)) + random.normal(0, 0.5, (len(labels), FRAMES, BANDS))
clips = clips.astype(np.float32)

keras.utils.set_random_seed(0)
frames = keras.Input((None, BANDS), name="frames")
hidden = keras.layers.GRU(16, name="encoder")(frames)
scores = keras.layers.Dense(KEYWORDS, activation="softmax", name="keyword")(hidden)
model = keras.Model(frames, scores)
model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
model.fit(clips, labels, batch_size=64, epochs=5, verbose=0)

# Micro needs every size: here one clip. Samples of the input give the integers their ranges.
options: cellfuse.Options = {
    "target": "tflite-micro",
    "shapes": {"frames": [1, FRAMES, BANDS]},
    "quantize": "int8",
    "calibration": clips[:64],
}

# keywords.cc holds the model, and keywords.h its operator resolver and the size of its arena.
print(cellfuse.convert(model, folder / "keywords.cc", **options))

# The same model as bytes, to try it in Micro on this machine first.
result = cellfuse.convert(model, **options)
comparison = cellfuse.compare(
    model, result, data=[clip[None] for clip in clips[-4:]], runtime="tflite-micro"
)
print(comparison)
sys.exit(not comparison.ok)
