"""The interpreter gives the outputs that ONNX's own node tests expect, at their tolerances."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

from interpreter.program import interpret, plain
from support import all_nodes, evaluate
from support.program import ROOT

# Only an ONNX source brings these, and they reach the result as they are.
PASSED_THROUGH = set(
    """AffineGrid Attention BitCast CausalConvWithState CenterCropPad Col2Im DeformConv
    DequantizePacked Det GeGLU GridSample GroupedMatMul ImageDecoder LinearAttention LogCumSumExp
    MaxRoiPool MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss NonMaxSuppression
    Pack QLinearConv QLinearMatMul RegexFullMatch RoiAlign RotaryEmbedding SoftmaxCrossEntropyLoss
    StringConcat StringNormalizer StringSplit SwiGLU TensorScatter TfIdfVectorizer Unpack""".split()  # noqa: SIM905
)
RANDOM = {"Bernoulli", "RandomUniformLike"}
OLDEST_OPSET = 7


def in_onnx_runtime(model, feeds):
    return evaluate(model, feeds)


def in_onnx_reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def as_inverse_fft(model, feeds):
    y = np.fft.ifft(feeds["x"].astype(np.float64) @ [1, 1j], axis=1)
    return [np.stack([y.real, y.imag], -1).astype(np.float32)]


# Cases whose expected outputs we do not follow, and what we are held to instead, at the same
# tolerances.
DISPUTED = {
    # ONNX counts what ceil_mode adds as padding. ONNX Runtime counts only the stated pads.
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": in_onnx_runtime,
    # ONNX rounds to float16 inside Softmax. ONNX Runtime rounds only its result.
    r"attention_4d_causal_fp16_expanded": in_onnx_runtime,
    # The outputs are LogSoftmax's, but its expansion before opset 29 rounds 1 + 1e-8 to 1.
    r"logsoftmax_small_log_probability_.*_expanded(_ver18)?": in_onnx_reference,
    # The outputs hold float32's noise of 2e-7 in place of zeros. ONNX Runtime fails them too.
    r"dft_inverse(_opset19)?": as_inverse_fft,
}


def arrays_in(values):
    for value in values:
        if isinstance(value, list):
            yield from arrays_in(value)
        elif value is not None:
            yield value


def agrees(got, want, rtol, atol):
    if isinstance(want, list):
        return (
            isinstance(got, list)
            and len(got) == len(want)
            and all(agrees(a, b, rtol, atol) for a, b in zip(got, want, strict=True))
        )
    if not isinstance(got, np.ndarray) or want is None:
        return got is want
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    if want.dtype.name == "bfloat16":
        rtol = max(rtol, 2**-6)  # As in onnx.backend.test.runner.
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    return np.allclose(got.astype(wide), want.astype(wide), rtol, atol, equal_nan=True)


class Case:
    def __init__(self, test):
        self.name = test.name.removeprefix("test_")
        self.model, self.tolerances = test.model, (test.rtol, test.atol)
        ((inputs, outputs),) = test.data_sets
        self.inputs, self.expected = plain(list(inputs)), plain(list(outputs))
        self.dtypes = {array.dtype for array in arrays_in(self.inputs + self.expected)}
        self.ops = {node.op_type for node in all_nodes(self.model)}
        # A case has the opset in which its operator last changed, so a later one means the same.
        for opset in self.model.opset_import:
            if not opset.domain:
                opset.version = max(opset.version, OLDEST_OPSET)

    @property
    def has_strings(self):
        return any(dtype.kind in "OSU" for dtype in self.dtypes)

    @property
    def has_narrow_types(self):
        """Such as float8 and int4, which come after bfloat16 among ONNX's types."""
        return max(map(helper.np_dtype_to_tensor_dtype, self.dtypes)) > onnx.TensorProto.BFLOAT16

    @property
    def is_random(self):
        if self.ops == {"Dropout"} and len(self.inputs) == 3:
            _, ratio, training = self.inputs
            return training and ratio > 0
        return bool(self.ops & RANDOM)

    def excuse_for(self, error):
        if self.has_narrow_types and error.endswith("the element type has no kernel"):
            return "not run: element type"
        missing = re.fullmatch(r"cannot run (\w+)\(.*: the interpreter has no kernel for it", error)
        if missing and missing[1] in PASSED_THROUGH:
            return "not run: passed through"
        if error.startswith("the interpreter does not know ai.onnx."):
            return "not run: another domain"
        return None

    def verdict_on(self, error, outputs):
        if error:
            return self.excuse_for(error) or f"FAILS: {error}"
        if self.is_random:
            types = [[(y.shape, y.dtype) for y in side] for side in (outputs, self.expected)]
            return "random: types agree" if types[0] == types[1] else "FAILS: other types"
        is_expected = agrees(outputs, self.expected, *self.tolerances)
        oracles = [run for name, run in DISPUTED.items() if re.fullmatch(name, self.name)]
        if not oracles:
            return "agrees" if is_expected else "FAILS: other outputs"
        if is_expected:
            return "FAILS: it is listed as disputed, but agrees"
        names = [port.name for port in self.model.graph.input]
        other = oracles[0](self.model, dict(zip(names, self.inputs, strict=True)))
        return "disputed" if agrees(outputs, other, *self.tolerances) else "FAILS: other outputs"


def test_node_cases():
    """`pytest -s` shows how many cases have each verdict."""
    with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose.
        cases = [Case(test) for test in collect_testcases(None)]
    verdicts = {case.name: "not run: strings" for case in cases if case.has_strings}
    cases = [case for case in cases if not case.has_strings]
    answers = interpret([(case.model, case.inputs) for case in cases])
    for case, answer in zip(cases, answers, strict=True):
        verdicts[case.name] = case.verdict_on(*answer)
    counts = Counter(verdicts.values())
    print(*(f"{count:5} {verdict}" for verdict, count in counts.most_common()), sep="\n")
    failures = [f"{name} {verdict}" for name, verdict in verdicts.items() if "FAILS" in verdict]
    assert not failures, "\n".join(failures)
    assert counts["agrees"] > len(cases) / 2


@pytest.mark.parametrize("folder", ["read", "targets"])
def test_no_reader_or_lowering_makes_what_is_only_passed_through(folder):
    # These name operators only to adapt the ones that a source has to an opset or a runtime.
    adapters = {"upgrade.cc", "spelling.cc", "widen.cc"}
    files = [file for file in (ROOT / "src" / folder).rglob("*.cc") if file.name not in adapters]
    named = {op for file in files for op in re.findall(r"\bOp::(\w+)", file.read_text())}
    assert "MatMul" in named
    assert not named & PASSED_THROUGH
