"""The benchmarks and examples take too long to run here, but what they import must exist."""

import ast
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted([*ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/**/*.py")])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_script_imports_only_names_that_the_package_has(script):
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fairseq_mmi_nat"):
            for name in (alias.name for alias in node.names):
                is_defined = hasattr(importlib.import_module(node.module), name)
                assert is_defined or importlib.util.find_spec(f"{node.module}.{name}")
