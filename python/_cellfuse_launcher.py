"""The `cellfuse` command of an installation, which becomes the native program.

The program stays inside the package, beside its libraries. This module is outside it, so that
starting the program does not import the package.
"""

import importlib.util
import os
import signal
import sys


def main() -> int:
    if sys.argv[1:2] == ["compare"]:
        from cellfuse.__main__ import main as python_main

        return python_main()
    package = importlib.util.find_spec("cellfuse")
    if package is None or package.origin is None:
        sys.exit("cellfuse: the package is missing from this installation; install it again")
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(package.origin), "bin", "cellfuse")
    os.execv(program, ["cellfuse", *sys.argv[1:]])
