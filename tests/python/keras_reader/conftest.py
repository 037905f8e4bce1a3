import importlib

import pytest

pytest.register_assert_rewrite("keras_reader.harness")


@pytest.fixture
def keras2():
    return importlib.import_module("tf_keras")


@pytest.fixture
def keras3():
    return importlib.import_module("keras")
