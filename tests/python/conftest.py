import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    group = parser.getgroup("cellfuse", "seeded property tests")
    group.addoption("--seeds", type=int, default=60, help="how many seeds each test runs")
    group.addoption("--first-seed", type=int, default=0, help="the first of those seeds")


def pytest_generate_tests(metafunc):
    """Runs a test that takes `random_seed` once for each seed that the options select."""
    if "random_seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("--first-seed")
        count = metafunc.config.getoption("--seeds")
        metafunc.parametrize("random_seed", range(first, first + count))
