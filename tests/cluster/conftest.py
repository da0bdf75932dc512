import pytest

import graphexec as gx
from tests.cluster.local import two_nodes
from tests.fixtures import TF2


@pytest.fixture(scope="package")
def cluster():
    pytest.importorskip("ray", reason="needs Ray: pip install '.[ray]'")
    import graphexec.cluster  # noqa: F401

    with two_nodes() as nodes:
        yield nodes


@pytest.fixture(scope="module")
def saved_model():
    return gx.load(TF2)
