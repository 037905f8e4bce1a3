import importlib
import os
import sys
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

# The Python package as the default preset builds it, here and in the processes that tests start.
PACKAGE = str(Path(__file__).resolve().parents[2] / "build/python")
sys.path.insert(0, PACKAGE)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [PACKAGE, os.environ.get("PYTHONPATH")]))

pytest.register_assert_rewrite("support")


@pytest.fixture(params=["tf_keras", "keras"], ids=["keras2", "keras3"])
def keras(request):
    """Each generation of Keras in turn, with its layers' names counting from the start."""
    module = importlib.import_module(request.param)
    module.backend.clear_session()
    return module


def pytest_addoption(parser):
    group = parser.getgroup("cellfuse", "seeded property tests")
    group.addoption("--seeds", type=int, help="how many seeds each test runs; 60 by default")
    group.addoption("--first-seed", type=int, default=0, help="the first of those seeds")


def pytest_generate_tests(metafunc):
    """Runs a test that takes `random_seed` once for each seed that the options select."""
    if "random_seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("--first-seed")
        marker = metafunc.definition.get_closest_marker("default_seeds")
        count = metafunc.config.getoption("--seeds") or (marker.args[0] if marker else 60)
        metafunc.parametrize("random_seed", range(first, first + count))
