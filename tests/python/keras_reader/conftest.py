import importlib

import pytest

pytest.register_assert_rewrite("keras_reader.harness")


@pytest.fixture(params=["tf_keras", "keras"], ids=["keras2", "keras3"])
def keras(request):
    """Each generation of Keras in turn, with its layers' names counting from the start."""
    module = importlib.import_module(request.param)
    module.backend.clear_session()
    return module


@pytest.fixture
def keras2():
    return importlib.import_module("tf_keras")


@pytest.fixture
def keras3():
    return importlib.import_module("keras")
