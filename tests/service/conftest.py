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
    """The same model behind a key."""
    with serving(model, key=KEY) as served:
        yield served
