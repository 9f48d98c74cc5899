"""The rules for the source's files and names. import-linter holds those for its imports."""

import ast
import re
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = "polyevo", "dsl", "polyhedral", "runtime", "tuner", "service", "migrations"
FILES = [
    path.relative_to(ROOT)
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
]
MODULES = {path: ast.parse((ROOT / path).read_bytes()) for path in FILES if path.suffix == ".py"}


def test_no_folder_has_more_than_16_files():
    counts = Counter(path.parent.as_posix() for path in FILES)
    assert {folder: count for folder, count in counts.items() if count > 16} == {}


def test_no_two_classes_have_one_name():
    places = defaultdict(list)
    for path, module in MODULES.items():
        for node in ast.walk(module):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{path}:{node.lineno}")
    assert {name: found for name, found in places.items() if len(found) > 1} == {}


def test_only_one_module_names_what_is_private_to_pytorch():
    private = re.compile(r"torch(?!\.ops\.)(\.\w+)*?\._[A-Za-z]")
    users = {path.as_posix() for path, module in MODULES.items() if any(map(private.match, dotted_names(module)))}
    assert users == {"runtime/torch_private.py"}


def dotted_names(module):
    for node in ast.walk(module):
        if isinstance(node, ast.Attribute):
            yield ast.unparse(node)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
