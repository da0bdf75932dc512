"""What differs from one platform to another."""

import subprocess
import sys

import numpy as np
import pytest

from graphexec.arrays import fingerprints as module
from graphexec.arrays.primitives import fingerprints
from tests.native.compiling import check

rng = np.random.default_rng(0)


def test_on_windows_the_import_says_what_to_do_before_it_needs_any_package():
    script = "import sys; sys.platform = 'win32'; sys.modules['numpy'] = None; import graphexec"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stderr.splitlines()[-1].startswith("ImportError: graphexec runs on Linux and macOS")
    assert "wsl --install" in run.stderr


@pytest.fixture
def without_pyfarmhash(monkeypatch):
    monkeypatch.setattr(module, "_library", None)


def texts(lengths):
    return np.array([rng.bytes(length) for length in lengths], object)


EVERY_LENGTH = texts([*range(260), 4096, 100_001])
CROWDS = texts(rng.permutation([*range(200)] * 100 + [1000] * 40 + [5000]))


@pytest.mark.parametrize("strings", [EVERY_LENGTH, CROWDS, CROWDS[:6].reshape(2, 3), CROWDS[:0]], ids=np.size)
def test_fingerprints_are_the_same_without_pyfarmhash(without_pyfarmhash, strings):
    expected = np.frompyfunc(pytest.importorskip("farmhash").fingerprint64, 1, 1)(strings).astype(np.uint64)
    np.testing.assert_array_equal(fingerprints(strings), expected, strict=True)


def test_a_batch_that_is_too_large_to_copy_is_hashed_in_parts(without_pyfarmhash, monkeypatch):
    expected = fingerprints(CROWDS)
    monkeypatch.setattr(module, "_BATCH_BYTES", 1 << 16)
    np.testing.assert_array_equal(fingerprints(CROWDS), expected)


@pytest.mark.parametrize("strings", [EVERY_LENGTH, CROWDS], ids=np.size)
def test_machine_code_gives_the_same_fingerprints(strings):
    check(lambda x: [fingerprints(x)], strings)
