import pytest

from support import evaluate, random_feeds

# `make test-c` runs these.
long = pytest.mark.long_c


def calls_of(model, *sizes):
    """Random inputs for each dictionary of sizes, with ONNX Runtime's outputs."""
    feeds = (random_feeds(model, seed, **each) for seed, each in enumerate(sizes or [{}]))
    return [call_of(model, each) for each in feeds]


def call_of(model, feeds):
    return list(feeds.values()), evaluate(model, feeds)
