import numpy as np
import pytest

from tests.native.compiling import rng


@pytest.fixture(autouse=True)
def _same_random_numbers():
    """A test's data must not depend on which tests ran before it."""
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
