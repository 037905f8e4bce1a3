"""`python -m cellfuse compare`."""

import argparse
import contextlib
import json
import re
import sys
from collections.abc import Sequence

from .api import compare
from .errors import CompareError
from .result import printable
from .settings import PADDINGS, RUNTIMES

_EPILOG = """\
examples:
  %(prog)s model.keras model.onnx
  %(prog)s saved_model/ model.tflite --lengths 50,200
  %(prog)s frozen.pb model.onnx --data batch.npz --atol 1e-4

exit status: 0 they agree, 1 they differ, 2 they cannot be compared
"""


def _numbers(text: str) -> list[int]:
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 1,8, not {text!r}") from None


def _named_shape(text: str) -> tuple[str, str]:
    name, equals, shape = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=B,T,40, not {text!r}")
    return name, shape


def _named_value(text: str) -> tuple[str, object]:
    name, _, value = text.rpartition("=")
    # JSON spells these in its own way, and has no numbers such as .5 or +1.
    words = {"true": "1", "false": "0"}

    def as_json(match: re.Match[str]) -> str:
        word = words.get(match[0].lower(), match[0])
        return json.dumps(int(word) if word.lstrip("+-").isdecimal() else float(word))

    with contextlib.suppress(ValueError, RecursionError):
        entries = json.loads("[" + re.sub(r"[^][,\s]+", as_json, value) + "]")
        if name and entries:
            return name, entries[0] if len(entries) == 1 else entries
    raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as rate=16000, not {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m cellfuse compare",
        usage="%(prog)s SOURCE CONVERTED [options]",
        description="Runs a model in its own framework and its conversion in a runtime, on the\n"
        "same inputs, and prints the error and the speed of each.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("source", metavar="SOURCE", help="the model that was converted")
    add("converted", metavar="CONVERTED", help="the ONNX, TFLite or C file")
    add("--runtime", choices=RUNTIMES, help="for CONVERTED; by default onnxruntime or litert")
    add("--atol", type=float, metavar="X", help="the absolute tolerance; by default 1e-5")
    add("--rtol", type=float, metavar="X", help="the relative tolerance; by default 1e-4")
    add("--rounds", type=int, metavar="N", help="the most calls to time in each run; 0 for none")

    add = parser.add_argument_group("inputs").add_argument
    add("--data", action="append", metavar="FILE", help="a .npz or .npy of inputs; repeatable")
    add("--batch-sizes", type=_numbers, metavar="1,3", help="for an open batch")
    add("--lengths", type=_numbers, metavar="11,32", help="for other open axes")
    add(
        "--shape",
        dest="shapes",
        action="append",
        type=_named_shape,
        metavar="NAME=B,T,40",
        help="an input's shape, where B is the batch and T the length; repeatable",
    )
    add("--padding", choices=PADDINGS, help="where sequences are padded; by default anywhere")
    add("--seed", type=int, metavar="N", help="of the generated inputs")

    add = parser.add_argument_group("how it was converted").add_argument
    add("--inputs", metavar="A,B", help="the source's names of renamed inputs, in order")
    add("--outputs", metavar="C,D", help="the source's names of renamed outputs, in order")
    add("--inputs-as-nchw", metavar="A", help="as given to convert")
    add("--outputs-as-nchw", metavar="C", help="as given to convert")
    add("--signature", "--signature_def", metavar="NAME", help="as given to convert")
    add("--tag", dest="tags", metavar="A,B", help="as given to convert")
    add("--reset-state", action="store_true", help="as given to convert")
    add(
        "--set",
        dest="values",
        action="append",
        type=_named_value,
        metavar="NAME=VALUE",
        help="as given to convert; repeatable",
    )
    add("--weights", metavar="FILE", help="as given to convert")
    return parser


def main(arguments: Sequence[str]) -> int:
    options = vars(_parser().parse_args(arguments))
    options["shapes"] = dict(options.get("shapes", ()))
    options["values"] = dict(options.get("values", ()))
    try:
        comparison = compare(**options)
    except (CompareError, ValueError) as error:
        print(printable(f"cellfuse compare: error: {error}"), file=sys.stderr)
        return 2
    print(comparison)
    return 0 if comparison.ok else 1
