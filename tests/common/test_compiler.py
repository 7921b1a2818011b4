"""The machine code on disk: when it is used again, and when it must not be."""

import importlib
import sys
import tempfile
from types import FunctionType

import pytest
from numba.core.dispatcher import Dispatcher

from fairseq_mmi_nat.common import compiler

CALLER = """
from callee import step
from fairseq_mmi_nat.common.compiler import compiled
call = compiled()(lambda: step())
"""
CALLEE = "from fairseq_mmi_nat.common.compiler import inlined\nstep = inlined()(lambda: {})\n"


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Imports a caller as a new process would, with a callee that returns the given value."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(compiler, "PACKAGE", tmp_path)
    monkeypatch.setattr(compiler, "SHARED_SOURCE", ["callee.py"])
    monkeypatch.setattr(compiler, "_shared_digest", compiler._shared_digest.__wrapped__)
    (tmp_path / "caller.py").write_text(CALLER)

    def start(value):
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        for name in ("caller", "callee"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        call = importlib.import_module("caller").call
        return call(), "loaded" if call.stats.cache_hits else "compiled"

    return start


def test_a_change_to_a_callee_in_another_file_is_noticed(started):
    assert list(map(started, (1, 1, 2))) == [(1, "compiled"), (1, "loaded"), (2, "compiled")]


def test_machine_code_is_loaded_where_nothing_can_be_written(started, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    started(1)
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # by which numba tries a folder
    monkeypatch.setattr(compiler.caching.IndexDataCacheFile, "save", refuse)
    assert list(map(started, (1, 2))) == [(1, "loaded"), (2, "compiled")]


def test_compiled_code_calls_only_its_own_file_and_the_shared_source():
    shared = {path for pattern in compiler.SHARED_SOURCE for path in compiler.PACKAGE.glob(pattern)}
    called = set()
    for path in compiler.PACKAGE.rglob("*.py"):
        if "common.compiler import" not in path.read_text():
            continue
        name = ".".join(path.relative_to(compiler.PACKAGE.parent).with_suffix("").parts)
        for value in vars(importlib.import_module(name)).values():
            if isinstance(value, Dispatcher):
                scope, names = value.py_func.__globals__, value.py_func.__code__.co_names
                callees = (getattr(x, "py_func", x) for x in map(scope.get, names))
                files = {x.__code__.co_filename for x in callees if isinstance(x, FunctionType)}
                called |= files - {value.py_func.__code__.co_filename}
    assert called and called <= set(map(str, shared))
