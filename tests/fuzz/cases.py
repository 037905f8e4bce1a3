"""Finds the models in a corpus."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

NO_MODELS = {"case.json", "io.npz", "about.txt"}


@dataclass(frozen=True)
class Case:
    folder: Path
    model: str  # Relative to the folder.
    arguments: tuple[str, ...]
    files: tuple[Path, ...]  # Relative to the folder.

    def __str__(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}/{self.model}"


def find_cases(roots: Iterable[Path]) -> Iterator[Case]:
    """A folder with a case.json, {"model": ..., "args": [...]}, or any other file, is a model."""
    for root in roots:
        if (root / "case.json").exists():
            case = json.loads((root / "case.json").read_text())
            paths = (path for path in root.rglob("*") if path.is_file())
            files = sorted(path.relative_to(root) for path in paths if path.name not in NO_MODELS)
            yield Case(root.resolve(), case["model"], tuple(case["args"]), tuple(files))
        elif root.is_dir():
            yield from find_cases(sorted(root.iterdir()))
        elif root.name not in NO_MODELS:
            yield Case(root.parent.resolve(), root.name, (), (Path(root.name),))
