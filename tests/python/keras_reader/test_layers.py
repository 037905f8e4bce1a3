"""Each layer against Keras. A case is a class, the shapes of its input, and settings to try."""

import numpy as np
import pytest

from keras_reader.harness import check, is_keras3, model_of
from support import run

SEQUENCE, IMAGE, VOLUME = (None, 4), (None, 7, 4), (None, 6, 5, 2)
SHAPES = {1: SEQUENCE, 2: IMAGE, 3: VOLUME}

CASES = {
    "ActivityRegularization": (SEQUENCE, [{"l1": 0.1}]),
    "AlphaDropout": (SEQUENCE, [{"rate": 0.5}]),
    "BatchNormalization": (
        (None, 3, 4),
        [{}, {"axis": 2}, {"center": False}, {"scale": False, "epsilon": 0.1}],
    ),
    "Dense": (SEQUENCE, [{"units": 3}, {"units": 2, "use_bias": False, "activation": "relu"}]),
    "Discretization": (
        (3,),
        [
            {"bin_boundaries": [-1.0, 0.0, 0.3], "output_mode": mode}
            for mode in ("int", "multi_hot", "count")
        ],
    ),
    "Dropout": (SEQUENCE, [{"rate": 0.5}]),
    "EinsumDense": (
        SEQUENCE,
        [
            {"equation": "abc,cde->abde", "output_shape": (None, 2, 3), "bias_axes": "d"},
            {"equation": "...x,xy->...y", "output_shape": 3, "activation": "tanh"},
        ],
    ),
    "ELU": (SEQUENCE, [{"alpha": 0.7}]),
    "Flatten": (IMAGE, [{}, {"data_format": "channels_first"}]),
    "GaussianDropout": (SEQUENCE, [{"rate": 0.5}]),
    "GaussianNoise": (SEQUENCE, [{"stddev": 1.0}]),
    "GroupNormalization": ((3, 6, 4), [{"groups": 2}, {"groups": 3, "axis": 2, "scale": False}]),
    "Identity": (SEQUENCE, [{}]),
    "LayerNormalization": (
        (None, 3, 4),
        [{}, {"axis": [2, 3]}, {"axis": 2}, {"scale": False}, {"center": False}],
    ),
    "LeakyReLU": (SEQUENCE, [{}]),
    "Masking": (SEQUENCE, [{}, {"mask_value": 1.5}]),
    "Normalization": (
        SEQUENCE,
        [
            {"mean": [1.0, 2.0, 3.0, 4.0], "variance": [4.0, 3.0, 2.0, 1.0]},
            {"mean": 1.0, "variance": 4.0, "axis": None, "invert": True},
        ],
    ),
    "Permute": (IMAGE, [{"dims": (3, 1, 2)}]),
    "PReLU": ((3, 5, 4), [{}, {"shared_axes": [1, 2]}]),
    "ReLU": (
        SEQUENCE,
        [
            {},
            {"max_value": 0.5},
            {"negative_slope": 0.2},
            {"max_value": 1.0, "negative_slope": 0.2, "threshold": 0.3},
        ],
    ),
    "RepeatVector": ((4,), [{"n": 3}]),
    "Rescaling": (SEQUENCE, [{"scale": 0.5, "offset": -1.0}, {"scale": [1.0, 2.0, 3.0, 4.0]}]),
    "Reshape": ((None, 6), [{"target_shape": (-1, 2, 3)}, {"target_shape": (2, -1)}]),
    "RMSNormalization": (SEQUENCE, [{}]),
    "Softmax": (IMAGE, [{}, {"axis": 1}, {"axis": [1, 3]}]),
    "TernaryDense": (SEQUENCE, [{"units": 3}, {"units": 2, "threshold": 0.2, "use_bias": False}]),
    "ThresholdedReLU": (SEQUENCE, [{"theta": 0.4}]),
    "UnitNormalization": (IMAGE, [{}, {"axis": [1, 2]}]),
}
for rank, shape in SHAPES.items():
    windows = [
        {"kernel_size": 2},
        {"kernel_size": 2, "padding": "same", "use_bias": False, "activation": "tanh"},
        {"kernel_size": 3, "padding": "same", "strides": 2},
    ]
    # TensorFlow's 3-D kernels for the CPU depart from its own padding rule at such strides.
    sparse = [(2, 4), (1, 3)] * (rank < 3)
    windows += [{"kernel_size": k, "padding": "same", "strides": s} for k, s in sparse]
    sparse_pools = [{"pool_size": k, "padding": "same", "strides": s} for k, s in sparse]
    dilated = [{"kernel_size": 2, "padding": "same", "dilation_rate": 3}] * (rank < 3)
    causal = [{"kernel_size": 3, "padding": "causal", "dilation_rate": 2}] * (rank == 1)
    grouped = [{"kernel_size": 2, "groups": 2}] * (rank < 3)
    extended = [
        {"kernel_size": 2, "strides": 3},
        {"kernel_size": 3, "strides": 2, "output_padding": 1},
        {"kernel_size": 3, "strides": 2, "output_padding": 0, "padding": "same"},
    ]
    pools = [{"pool_size": 2}, {"pool_size": 3, "strides": 2, "padding": "same"}]
    margins = [2, (1, 2)] if rank == 1 else [1, (2, 1, 0)[:rank], ((1, 0), (0, 2), (1, 1))[:rank]]
    CASES |= {
        f"Conv{rank}D": (shape, [{"filters": 6} | w for w in windows + dilated + causal + grouped]),
        f"Conv{rank}DTranspose": (shape, [{"filters": 3} | w for w in windows + extended]),
        f"MaxPooling{rank}D": (shape, pools + sparse_pools),
        f"AveragePooling{rank}D": (shape, pools),
        f"AdaptiveMaxPooling{rank}D": ((6, *shape[1:]), [{"output_size": 2}, {"output_size": 4}]),
        f"AdaptiveAveragePooling{rank}D": (
            (6, *shape[1:]),
            [{"output_size": 2}, {"output_size": 4}],
        ),
        f"GlobalMaxPooling{rank}D": (shape, [{}, {"keepdims": True}]),
        f"GlobalAveragePooling{rank}D": (shape, [{}, {"data_format": "channels_first"}]),
        f"ZeroPadding{rank}D": (shape, [{"padding": margin} for margin in margins]),
        f"Cropping{rank}D": (shape, [{"cropping": margin} for margin in margins]),
        f"UpSampling{rank}D": (shape, [{"size": 3 if rank == 1 else (3, 1, 2)[:rank]}]),
        f"SpatialDropout{rank}D": (shape, [{"rate": 0.5}]),
    }
    if rank < 3:
        multiplied = [{"depth_multiplier": 2} | w for w in windows + dilated]
        CASES[f"DepthwiseConv{rank}D"] = (shape, multiplied)
        CASES[f"SeparableConv{rank}D"] = (shape, [{"filters": 3} | w for w in multiplied])
INTERPOLATIONS = [{"interpolation": name} for name in ("nearest", "bilinear", "bicubic")]
CASES["UpSampling2D"][1].extend({"size": (2, 3)} | i for i in INTERPOLATIONS)
CASES["Resizing"] = (
    IMAGE,
    [{"height": 4, "width": 9} | i for i in [*INTERPOLATIONS, {"crop_to_aspect_ratio": True}]],
)
CASES["CenterCrop"] = (IMAGE, [{"height": h, "width": w} for h, w in ((2, 4), (6, 5), (3, 9))])


@pytest.mark.parametrize("name", CASES)
def test_layer(keras, name):
    if not hasattr(keras.layers, name):
        pytest.skip("this generation has no such layer")
    shape, settings = CASES[name]
    check(model_of(keras, lambda L, x: [getattr(L, name)(**s)(x) for s in settings], shape))


def test_every_activation(keras):
    listed = run("ops", "keras-activations").stdout.split()
    names = [name for name in listed if hasattr(keras.activations, name)]
    assert len(names) > 10

    def build(L, x):
        wide = L.Rescaling(4.0)(x)
        return [L.Activation(name)(wide) for name in names]

    check(model_of(keras, build, SEQUENCE))


def test_layer_as_activation(keras):
    model = model_of(keras, lambda L, x: L.Dense(3, activation=L.LeakyReLU(0.1))(x), SEQUENCE)
    check(model, files=["keras"])


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_embedding(keras, dtype):
    def build(L, x):
        return L.Embedding(7, 3)(L.ReLU()(x) if dtype == "float32" else x)

    check(model_of(keras, build, (None,), dtype=dtype))


def test_adapted_normalization(keras):
    layer = keras.layers.Normalization()
    layer.adapt(np.random.default_rng(0).normal(2, 3, (20, 4)).astype(np.float32))
    check(model_of(keras, lambda L, x: layer(x), (4,)), fresh_weights=False)


def test_spectral_normalization(keras3):
    check(model_of(keras3, lambda L, x: L.SpectralNormalization(L.Dense(3))(x), SEQUENCE))


MERGES = ["Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"]


@pytest.mark.parametrize("masked", [(), (0,), (0, 1)], ids=["none", "one", "both"])
def test_merging_and_its_masks(keras, masked):
    def build(L, *inputs):
        pair = [L.Masking()(x) if i in masked else x for i, x in enumerate(inputs)]
        pair = [L.Dense(3)(x) for x in pair]
        merged = [getattr(L, name)()(pair) for name in MERGES]
        if len(masked) != 1 or is_keras3(keras):  # Keras 2 fails on this.
            merged.append(L.Concatenate(axis=1)(pair))
        return merged + [L.SimpleRNN(2)(x) for x in merged]

    check(model_of(keras, build, SEQUENCE, SEQUENCE))


def test_merging_different_ranks(keras):
    check(model_of(keras, lambda L, a, b: L.Add()([a, b]), (5, 4), (4,)))


def test_dot(keras):
    def build(L, a, b, v):
        return [
            L.Dot((2, 1))([a, b]),
            L.Dot(-1, normalize=True)([a, a]),
            L.Dot(1)([v, v]),
            L.Dot((2, 1))([a, v]),
        ]

    check(model_of(keras, build, (3, 4), (4, 5), (4,)))


def test_layers_that_read_a_mask(keras):
    def build(L, x):
        y = L.Dense(3)(L.Masking()(x))
        return [L.GlobalAveragePooling1D()(y), L.GlobalMaxPooling1D()(y)]

    check(model_of(keras, build, SEQUENCE))


def test_softmax_with_a_mask(keras):
    check(model_of(keras, lambda L, x, y: L.Softmax()(x, mask=y > 0.0), (6,), (6,)))


@pytest.mark.parametrize("masked", [False, True], ids=["plain", "masked"])
def test_attention(keras, masked):
    def build(L, *inputs):
        q, v = (L.Dense(3)(L.Masking()(x) if masked else x) for x in inputs)
        return [
            L.Attention()([q, v]),
            L.Attention(use_scale=True)([q, v, L.Dense(3)(v)], use_causal_mask=True),
            L.Attention(use_scale=True, score_mode="concat")([q, v]),
            *L.AdditiveAttention()([q, v], return_attention_scores=True),
        ]

    check(model_of(keras, build, SEQUENCE, SEQUENCE))


@pytest.mark.parametrize("masked", [False, True], ids=["plain", "masked"])
def test_multi_head_attention(keras, masked):
    def build(L, *inputs):
        q, v = (L.Dense(3)(L.Masking()(x) if masked else x) for x in inputs)
        outputs = [
            L.MultiHeadAttention(2, 3)(q, v),
            L.MultiHeadAttention(2, 3, value_dim=5, use_bias=False)(q, q, use_causal_mask=True),
            L.MultiHeadAttention(3, 2, output_shape=(2, 4), dropout=0.1)(q, v, L.Dense(5)(v)),
            *L.MultiHeadAttention(2, 3)(q, v, return_attention_scores=True),
        ]
        if is_keras3(keras):
            outputs += [
                L.GroupQueryAttention(3, 4, 2)(q, v),
                L.GroupQueryAttention(3, 4, 2, use_gate=True)(q, v),
                L.MultiHeadAttention(2, 3, use_gate=True, sliding_window=2)(q, v),
            ]
        return [*outputs, L.SimpleRNN(2)(outputs[0])]

    check(model_of(keras, build, SEQUENCE, SEQUENCE))


def test_stacked_attention_blocks(keras):
    def build(L, tokens):
        x = L.Embedding(7, 4, mask_zero=True)(tokens)
        for _ in range(2):
            x = L.LayerNormalization()(L.Add()([x, L.MultiHeadAttention(2, 3)(x, x)]))
        return [x, L.GlobalAveragePooling1D()(x)]

    check(model_of(keras, build, (None,), dtype="int32"))


def test_time_distributed(keras):
    def build(L, x):
        frames = L.TimeDistributed(L.Conv1D(3, 2))(x)
        inner = keras.Sequential([keras.Input((6, 3)), L.BatchNormalization(), L.Flatten()])
        return [
            L.TimeDistributed(L.Dense(2))(x),
            L.TimeDistributed(inner)(frames),
            L.TimeDistributed(L.GRU(2))(frames),
        ]

    check(model_of(keras, build, IMAGE))


def test_double_precision(keras):
    def build(L, x):
        return L.Dense(3, activation="tanh", dtype="float64")(x)

    check(model_of(keras, build, SEQUENCE, dtype="float64"))


def test_augmentation_does_nothing(keras):
    names = [n for n in run("ops", "keras").stdout.split() if n.startswith("Random")]
    settings = {"Shear": (0.3, 0.3), "Translation": (0.3, 0.3), "Posterization": (3,), "Flip": ()}
    settings |= {"ColorJitter": ((0, 255), 0.3)}

    def build(L, x):
        present = [name for name in names if hasattr(L, name)]
        assert len(present) > 5
        return [getattr(L, n)(*settings.get(n.removeprefix("Random"), (0.3,)))(x) for n in present]

    # Keras 3 cannot write some of these to an .h5 file.
    check(model_of(keras, build, (6, 7, 3)), files=["keras"])


def test_resizing_bytes(keras):
    model = model_of(keras, lambda L, x: L.Resizing(3, 12)(x), (5, 4, 3), dtype="uint8")
    check(model)


@pytest.mark.parametrize("width", [1, 4])
def test_categories(keras, width):
    def build(L, x):
        modes = ["multi_hot", "count"] + ["one_hot"] * (width == 1 or is_keras3(keras))
        lookups = [{}, {"mask_token": 2}, {"num_oov_indices": 3, "mask_token": 6}]
        lookups += [{"output_mode": mode, "mask_token": 2} for mode in modes]
        lookups += [{"output_mode": "count", "max_tokens": 9, "pad_to_max_tokens": True}]
        return [
            *(L.CategoryEncoding(7, mode)(x) for mode in modes),
            *(L.IntegerLookup(vocabulary=[5, 40, 3], **settings)(x) for settings in lookups),
            L.IntegerLookup(vocabulary=[0, -1, 4, 1], mask_token=0)(x),
        ]

    model = model_of(keras, build, (width,), dtype="int64")
    check(model, files=["keras"], sizes=[(20, 1)], fresh_weights=False)


@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
def test_reversible_embedding(keras3, tied):
    def build(L, tokens):
        embedding = L.ReversibleEmbedding(7, 4, tied, mask_zero=True, logit_soft_cap=0.3)
        return embedding(L.GRU(4)(embedding(tokens)), reverse=True)

    check(model_of(keras3, build, (None,), dtype="int32"))


def test_low_rank_updates(keras3):
    L = keras3.layers
    layers = [L.Embedding(7, 4), L.Conv1D(4, 2), L.Dense(4), L.Dense(4, use_bias=False)]
    inner = keras3.Sequential([keras3.Input(SEQUENCE), *layers[2:]])
    model = keras3.Sequential([keras3.Input((None,), dtype="int32"), *layers[:2], inner])
    for layer in layers:
        layer.enable_lora(2, lora_alpha=3)
    check(model)


def test_multi_head_attention_over_images(keras):
    def build(L, q, v, mask):
        return [
            *L.MultiHeadAttention(2, 3)(q, v, return_attention_scores=True),
            L.MultiHeadAttention(2, 3, value_dim=2, attention_axes=(1,))(q, v),
            L.MultiHeadAttention(2, 3, attention_axes=(2,))(q, q, attention_mask=mask > -0.5),
        ]

    check(model_of(keras, build, (2, 5, 4), (3, 5, 2), (2, 5, 5)))
