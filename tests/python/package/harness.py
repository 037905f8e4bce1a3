import hashlib
import json
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from support import run


def execute(*command, timeout=300, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def in_python(script, *arguments, python=sys.executable, **options):
    """Runs a script in a new interpreter."""
    return execute(python, "-c", textwrap.dedent(script), *arguments, **options)


def program_result(model, *options, name="result.onnx"):
    """The bytes that the command line writes."""
    with tempfile.TemporaryDirectory() as scratch:
        done = run("convert", model, "-o", Path(scratch, name), *options)
        assert done.returncode == 0, done.stderr
        return Path(scratch, name).read_bytes()


def check_conversions(models, before="", after="", **options):
    """In a new interpreter, between two scripts, each model gives the command line's bytes."""
    conversions = """
        import hashlib, json, sys
        import cellfuse
        def convert_all():
            options = {"require_fused": True, "reset_state": True}
            results = [cellfuse.convert(path, **options) for path in sys.argv[1:]]
            assert all(result.report.layers for result in results)
            return {r.report.source_format: hashlib.sha256(r.data).hexdigest() for r in results}
        first = convert_all()
    """
    ending = "assert convert_all() == first; print(json.dumps(first))"
    script = "\n".join(map(textwrap.dedent, [before, conversions, after, ending]))
    found = json.loads(in_python(script, *models.values(), **options).splitlines()[-1])
    assert found == {
        name: hashlib.sha256(program_result(path, "--reset-state")).hexdigest()
        for name, path in models.items()
    }
