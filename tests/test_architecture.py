import ast
import re
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import truthgap
from truthgap.cli import COMMANDS

PACKAGE = Path(truthgap.__file__).parent
# A part may import only those after it; every single module at the package's top counts as `base`.
LAYERS = [
    "cli",
    "report",
    "audit",
    "task",
    "sweeps",
    "analyses",
    "store",
    "results",
    "models",
    "label_quality",
    "datasets",
    "tables",
    "base",
]


@cache
def nodes_in(file):
    """Its imports and calls."""
    nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom | ast.Call)]


def imports():
    """(file, the part that it belongs to, a module that it imports)"""
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).parts[0]
        for node in nodes_in(file):
            if isinstance(node, ast.Import | ast.ImportFrom) and part not in ("__main__.py", "__init__.py"):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in node.names:
                    yield file, part if part in LAYERS else "base", prefix + name.name


def test_imports_point_one_way():
    def layer(module):
        part = module.split(".")[1]
        return LAYERS.index(part if part in LAYERS else "base")

    ours = [(file, part, module) for file, part, module in imports() if module.startswith("truthgap.")]
    assert len(ours) > 100
    assert [(file, module) for file, part, module in ours if layer(module) < LAYERS.index(part)] == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checkers count too."""
    files = {".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file for file in PACKAGE.rglob("*.py")}
    files = {name.removesuffix(".__init__"): file for name, file in files.items()}
    graph = {file: set() for file in files.values()}
    for file, _, module in imports():
        if target := files.get(module) or files.get(module.rpartition(".")[0]):
            graph[file].add(target)
    assert len(list(TopologicalSorter(graph).static_order())) == len(files)  # which raises at a circle


def test_audit_is_the_function_whatever_was_imported_first():
    script = "import truthgap.audit.settings, truthgap, inspect; print(inspect.isfunction(truthgap.audit))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"


def test_only_the_store_knows_mlflow():
    assert {part for _, part, module in imports() if module.split(".")[0] == "mlflow"} == {"store"}


def test_import_and_help_load_no_heavy_library():
    script = (
        "import sys, truthgap\nfrom truthgap.cli import make_app\n"
        "make_app(['--help'])(['--help'], standalone_mode=False)\n"
        "print([name for name in ('torch', 'mlflow', 'mne', 'pandas') if name in sys.modules])"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "sweep" in printed
    assert printed.splitlines()[-1] == "[]"


def test_every_public_name_loads_and_is_documented():
    root = Path(__file__).parents[1]
    manual = "".join(page.read_text(encoding="utf-8") for page in (root / "docs").glob("*.md"))
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`", manual, re.DOTALL))
    # As Python, and not as a word, a command or a column of the same name.
    shown = set(re.findall(r"truthgap\.(\w+)", code))
    shown |= {name for names in re.findall(r"from truthgap import ([\w, ]+)", code) for name in names.split(", ")}
    assert [name for name in truthgap.__all__ if not callable(getattr(truthgap, name))] == []
    assert sorted(set(truthgap.__all__) - shown) == []


def test_the_manuals_first_page_leads_to_every_command():
    page = (Path(__file__).parents[1] / "docs" / "index.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`(\w+)`", page.partition("## Commands")[2]))
    assert {*COMMANDS, "analyze", "data"} - named == set()


def test_every_error_and_note_has_a_code():
    lacking = [
        f"{path.name}:{node.lineno}"
        for path in Path(truthgap.__file__).parent.rglob("*.py")
        for node in nodes_in(path)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("UserError", "Note") and len(node.args) < 2
    ]
    assert lacking == []
