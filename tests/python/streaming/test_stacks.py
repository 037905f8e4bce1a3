"""Random stacks in random chunks equal ONNX Runtime on the whole sequence, at the least delay."""

import itertools

import numpy as np
import pytest

from streaming.harness import Stream
from streaming.stacks import WIDTH, random_stack
from support import assert_close, convert, session
from support.litert import convert_to_tflite

# A multiple of every chunk that the stacks can have.
STEPS = 432


def check_stack(seed, result, batch, chunks_of_calls, rng, *, strict=True):
    layout = result.report["stream"]
    chunk, (sequence, *_) = layout["chunk"], layout["outputs"]
    rate, delay = sequence["steps_per_chunk"], sequence["delay"]
    assert layout["inputs"] == [{"name": "x", "axis": 2}]
    assert sequence["axis"] == 2
    x = rng.standard_normal((batch, WIDTH, STEPS), np.float32)
    source = session(random_stack(seed, batch, "T", is_oracle=True))
    wanted = source.run(None, {"x": x})

    ends = itertools.accumulate(chunk * count for count in chunks_of_calls)
    stream = Stream(result, batch, strict=strict)
    calls = [
        stream(part)
        for part in np.split(x, list(itertools.takewhile(lambda end: end < STEPS, ends)), 2)
    ]
    got = np.concatenate([outputs[0] for outputs in calls], 2)
    assert got.shape[2] == STEPS // chunk * rate
    count = min(got.shape[2] - delay, wanted[0].shape[2])
    assert count > 20
    assert_close(
        [got[..., delay : delay + count], *calls[-1][1:]], [wanted[0][..., :count], *wanted[1:]]
    )

    def needs_more_than(chunks):
        """Whether the first step that the stream still owes depends on what has not arrived."""
        step, arrived = chunks * rate - delay, chunks * chunk
        other = x.copy()
        other[..., arrived:] = 3 * rng.standard_normal(x[..., arrived:].shape)
        if (source.run(None, {"x": other})[0][..., step] != wanted[0][..., step]).any():
            return True
        # Or on whether anything arrives at all, since the source pads where its input ends.
        ended = source.run(None, {"x": x[..., :arrived]})[0] if step > 20 else x[..., :0]
        return step < ended.shape[2] and not np.allclose(
            ended[..., step], wanted[0][..., step], atol=1e-5
        )

    first = max(-(-delay // rate), 1)
    assert delay == 0 or any(
        map(needs_more_than, [*range(first, first + 8), *range(first + 25, first + 33)] * 3)
    )


def uneven(rng):
    while True:
        yield int(rng.choice([1, 1, 2, 3, 7, 20]))


@pytest.mark.default_seeds(60)
def test_random_stacks(random_seed):
    rng = np.random.default_rng(random_seed)
    batch, steps = [("B", "T"), (1, "T"), (1, STEPS), ("B", STEPS)][random_seed % 4]
    model = random_stack(random_seed, batch, steps)
    check_stack(random_seed, convert(model, "--stream"), 2 if batch == "B" else 1, uneven(rng), rng)


@pytest.mark.default_seeds(30)
def test_random_stacks_with_calls_of_one_length(random_seed):
    rng = np.random.default_rng(random_seed)
    model = random_stack(10_000 + random_seed, 1, ["T", STEPS][random_seed % 2])
    chunk = convert(model, "--stream").report["stream"]["chunk"]
    count = int(rng.choice([n for n in (1, 1, 2, 3) if STEPS % (n * chunk) == 0]))
    converter = convert_to_tflite if random_seed % 3 else convert
    result = converter(model, "--stream", "--shape", f"x=1,{WIDTH},{count * chunk}")
    check_stack(10_000 + random_seed, result, 1, itertools.repeat(count), rng)


@pytest.mark.default_seeds(20)
def test_random_stacks_that_litert_resizes(random_seed):
    rng = np.random.default_rng(random_seed)
    batch = int(rng.choice([1, 2]))
    model = random_stack(20_000 + random_seed, batch, ["T", STEPS][random_seed % 2])
    steps = 3 * convert(model, "--stream").report["stream"]["chunk"]
    result = convert_to_tflite(model, "--stream", "--shape", f"x={batch},{WIDTH},{steps}")
    assert result.report["inputs"][0]["shape"] == [batch, WIDTH, steps]
    assert all(isinstance(size, int) for size in result.report["outputs"][0]["shape"])
    check_stack(20_000 + random_seed, result, batch, uneven(rng), rng, strict=False)
