import pytest

import fairseq_mmi_nat

from serving import KEY, serving


@pytest.fixture(scope="session")
def model():
    return fairseq_mmi_nat.load(ban_words=["worrying"])


@pytest.fixture(scope="session")
def server(model):
    with serving(model) as served:
        yield served


@pytest.fixture(scope="session")
def locked(model):
    """The same model behind a key. This server drops system messages."""
    with serving(model, key=KEY, drops_system_messages=True) as served:
        yield served
