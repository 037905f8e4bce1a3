"""Converts recurrent networks to ONNX, TFLite or C, with every LSTM, GRU and RNN fused.

import cellfuse

result = cellfuse.convert("model.keras", "model.onnx")
print(result)
"""

from cellfuse import _core
from cellfuse._api import convert, inspect
from cellfuse._compare.api import compare
from cellfuse._compare.errors import CompareError
from cellfuse._compare.result import Comparison
from cellfuse._errors import ConversionError, ConversionWarning, UsageError
from cellfuse._options import Options
from cellfuse._report import (
    Diagnostic,
    Footprint,
    IntegerInfo,
    IntegerLayer,
    IntegerOutput,
    IntegerPort,
    Layer,
    ModelCheck,
    OperatorUse,
    QuantizedLayer,
    Report,
    StateInfo,
    StreamInfo,
    StreamInput,
    StreamOutput,
    TensorInfo,
)
from cellfuse._result import Result

__version__: str = _core.version()

__all__ = [
    "CompareError",
    "Comparison",
    "ConversionError",
    "ConversionWarning",
    "Diagnostic",
    "Footprint",
    "IntegerInfo",
    "IntegerLayer",
    "IntegerOutput",
    "IntegerPort",
    "Layer",
    "ModelCheck",
    "OperatorUse",
    "Options",
    "QuantizedLayer",
    "Report",
    "Result",
    "StateInfo",
    "StreamInfo",
    "StreamInput",
    "StreamOutput",
    "TensorInfo",
    "UsageError",
    "compare",
    "convert",
    "inspect",
]
