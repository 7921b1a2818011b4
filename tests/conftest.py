import gc
import os
import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("commands", "toys")
FROZEN = Path(__file__).parent / "frozen"
STARTUP = Path(__file__).parent / "startup"


def pytest_configure():
    os.environ["OMP_NUM_THREADS"] = "1"  # with more, the workers' threads wait for each other
    paths = filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def pytest_collection_modifyitems(items):
    """Start with the recipes' tests, which are the longest, so that the workers end together."""
    items.sort(key=lambda item: item.path.parent.name != "train")


def pytest_collection_finish():
    """Keep the garbage collector from scanning torch and fairseq again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def copy_frozen_run(folder):
    return Path(shutil.copytree(FROZEN / "run", folder / "run"))


@pytest.fixture(autouse=True)
def _warn_again():
    from fairseq_mmi_nat.errors import warn_once

    warn_once.cache_clear()


@pytest.fixture
def run(tmp_path):
    """The frozen run, in a copy that a test may change."""
    return copy_frozen_run(tmp_path)


@pytest.fixture(scope="session")
def frozen(tmp_path_factory):
    """The frozen run, in a copy that no test changes."""
    return copy_frozen_run(tmp_path_factory.mktemp("frozen"))


@pytest.fixture(scope="session")
def data(frozen):
    return frozen / "data-bin"


def copy_graph_run(folder):
    return Path(shutil.copytree(FROZEN / "graph", copy_frozen_run(folder), dirs_exist_ok=True))


@pytest.fixture
def graph_run(tmp_path):
    """The frozen run with the frozen graph and counted table, in a copy that a test may change."""
    return copy_graph_run(tmp_path / "graph")


@pytest.fixture(scope="session")
def frozen_graph(tmp_path_factory):
    """The same, in a copy that no test changes."""
    return copy_graph_run(tmp_path_factory.mktemp("graph"))


@pytest.fixture(scope="session")
def frozen_encoder(tmp_path_factory):
    """The frozen run with a pretrained encoder and a contrastive model, which no test changes."""
    return Path(shutil.copytree(FROZEN / "encoder", tmp_path_factory.mktemp("encoder") / "run"))
