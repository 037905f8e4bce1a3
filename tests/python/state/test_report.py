"""What the summary, the JSON report and Python's `Report` say about kept state."""

import pytest

import cellfuse
from state.harness import TARGETS, convert_for, layers_of
from state.test_tflite import rnn
from support import convert, expect_refusal
from support.tflite_model import Model
from tflite_reader.test_recurrent import B, H, I, lstm
from tflite_reader.test_structure import add, handle, read, with_variable


def two_layers():
    m = Model()
    m.output(rnn(m, rnn(m, m.input("x", [B, I])), width=H))
    return m.bytes()


@pytest.mark.parametrize("target", TARGETS)
def test_summary_says_once_that_state_is_kept(target):
    result = convert_for(target, two_layers(), "--strict")
    text = result.stdout + result.stderr
    assert text.count("kept between calls") == text.count("--reset-state") == 1
    assert "not stateful" in text
    assert ("state_in_N" in text) == (target == "onnx")
    assert layers_of(result) == [layer["name"] for layer in result.report["layers"]]
    for layer in layers_of(result):
        assert f"\n  {layer}: " in text
    assert not result.report["warnings"]

    reset = convert_for(target, two_layers(), "--reset-state")
    assert "between calls" not in reset.stdout + reset.stderr and not reset.report["warnings"]


def test_a_variable_is_not_taken_for_an_accident():
    m = with_variable()
    m.add("ASSIGN_VARIABLE", [handle(m), add(m, read(m), m.input("x", [3]))], [])
    m.output(read(m))
    result = convert(m.bytes())
    text = result.stdout + result.stderr
    assert "--reset-state" in text and "not stateful" not in text


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("options", [[], ["--stream"]], ids=["calls", "stream"])
def test_states_in_the_json_report(target, options):
    report = convert_for(target, lstm()[0].bytes(), *options).report
    has_ports = target == "onnx" or bool(options)
    assert report["states"] == [
        {
            "layer": report["layers"][0]["name"],
            "input": f"state_in_{at}" if has_ports else None,
            "output": f"state_out_{at}" if has_ports else None,
            "dtype": "f32",
            "shape": [B, H],
            "outlasts_reset": False,
        }
        for at in range(2)
    ]
    assert len(report["inputs"]) == len(report["outputs"]) == (3 if has_ports else 1)


def test_states_in_python():
    report = cellfuse.convert(two_layers()).report
    assert report.states == tuple(
        cellfuse.StateInfo(layer.name, f"state_in_{at}", f"state_out_{at}", "f32", (B, H))
        for at, layer in enumerate(report.layers)
    )
    assert cellfuse.convert(two_layers(), target="tflite").report.states[0].input is None
    assert cellfuse.convert(two_layers(), reset_state=True).report.states == ()


def test_a_port_that_has_a_state_s_name():
    m = Model()
    m.output(rnn(m, m.input("state_in_0", [B, I])))
    expect_refusal(m.bytes(), "unsupported-feature", mentions="--rename-inputs")
    assert len(layers_of(convert(m.bytes(), "--rename-inputs", "x"))) == 1
