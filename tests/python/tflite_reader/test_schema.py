"""Our schema against LiteRT's, by way of the Python code that flatc generates from each."""

import ast
import re
import subprocess
from pathlib import Path

import pytest
from ai_edge_litert import schema_py_generated

SCHEMA = Path(__file__).parents[3] / "src/formats/tflite/schema.fbs"


def describe(source):
    """{class: {member: facts}}: an enum's numbers, or a field's slot, types and default."""
    classes = {}
    for definition in ast.parse(source).body:
        if not isinstance(definition, ast.ClassDef):
            continue
        members = classes[definition.name] = {}
        for member in definition.body:
            text = ast.unparse(member)
            if isinstance(member, ast.Assign) and not text.startswith("__"):
                members[member.targets[0].id] = ast.literal_eval(member.value)
            elif slot := re.search(r"_tab\.Offset\((\d+)\)", text):
                types = re.findall(r"(\w+)Flags|obj = (\w+)\(|_tab\.(String|Vector)\(", text)
                default = ast.unparse(member.body[-1])
                members[member.name] = (int(slot[1]), types, default)
    return classes


@pytest.fixture(scope="module")
def schemas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    subprocess.run(["flatc", "--python", "--no-warnings", "-o", folder, SCHEMA], check=True)
    ours = describe("\n".join(path.read_text() for path in folder.rglob("*.py")))
    return ours, describe(Path(schema_py_generated.__file__).read_text())


def test_every_field_and_number_is_litert_s(schemas):
    ours, theirs = schemas
    declared = re.findall(r"^(?:table|enum|union) (\w+)", SCHEMA.read_text(), re.MULTILINE)
    assert sorted(ours) == sorted(declared)
    for name, members in ours.items():
        assert members, name
        assert members == {member: theirs[name].get(member) for member in members}, name


@pytest.mark.parametrize("enum", ["BuiltinOperator", "TensorType", "ActivationFunctionType"])
def test_enum_is_complete(schemas, enum):
    ours, theirs = schemas
    assert ours[enum] == theirs[enum]
