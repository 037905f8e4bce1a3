import importlib

import pytest

pytest.register_assert_rewrite("state.harness")


@pytest.fixture(params=["tf_keras", "keras"], ids=["keras2", "keras3"])
def keras(request):
    return importlib.import_module(request.param)
