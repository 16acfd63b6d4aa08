"""Rules for the source as a whole."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_two_classes_share_a_name():
    folders = [path.parent for path in ROOT.glob("[a-z]*/__init__.py")]
    places = defaultdict(list)
    for path in (path for folder in folders for path in folder.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path.relative_to(ROOT)))
    assert "Debugger" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
