"""Machine code is kept on disk, and nothing that happens to it there changes an answer."""

import os
import pwd
import subprocess
import sys

import pytest

from graphexec.native.llvm import code_cache
from graphexec.runtime.process.runtime import runtime
from tests.native.compiling import check, normal

PROGRAM = """
import numpy as np
from graphexec.runtime.process.runtime import runtime
from tests.native.compiling import check, normal

weights = np.random.default_rng().standard_normal((600, 600)).astype(np.float32)
check(lambda x: [np.tanh(x @ weights / 20)], normal(40, 600))
print("cached" if runtime.jit.helper.process is None else "compiled")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHEXEC_CACHE_DIR", str(tmp_path))
    return tmp_path / "code"


@pytest.fixture
def compiles(monkeypatch):
    """Run a small function, and say whether LLVM was needed."""
    calls, compile_module = [], runtime.jit.helper.compile
    monkeypatch.setattr(runtime.jit.helper, "compile", lambda *args: calls.append(1) or compile_module(*args))

    def run(factor=2):
        calls.clear()
        check(lambda x: [x * factor], normal(5))
        return bool(calls)

    return run


def test_other_processes_find_the_code_even_for_new_weights(folder):
    def start():
        return subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, text=True)

    together = [each.communicate()[0].strip() for each in [start(), start()]]
    assert "compiled" in together
    assert set(together) <= {"compiled", "cached"}
    assert start().communicate()[0].strip() == "cached"


def test_other_code_is_not_mistaken_for_it(folder, compiles):
    assert [compiles(2), compiles(3), compiles(2), compiles(3)] == [True, True, False, False]


@pytest.mark.parametrize("damage", [lambda code: b"", lambda code: code[:-9], lambda code: code[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(folder, compiles, damage):
    compiles()
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_another_name_is_refused(folder, compiles):
    compiles(2), compiles(3)
    first, second = folder.iterdir()
    content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(content)
    assert [compiles(2), compiles(3)] == [True, True]


def test_only_what_is_private_is_trusted(folder, compiles, monkeypatch, caplog):
    compiles()
    [entry] = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    entry.chmod(0o666)
    assert [compiles(), compiles()] == [True, False]
    folder.chmod(0o777)
    assert compiles()
    assert "other users can write" in caplog.text
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert compiles()


def test_a_cache_that_cannot_be_written_costs_only_time(folder, compiles, monkeypatch):
    def full(*args, **options):
        raise OSError("no space left")

    monkeypatch.setattr(os, "replace", full)
    assert [compiles(), compiles(), list(folder.iterdir())] == [True, True, []]
    folder.rmdir()
    folder.write_text("a file is in the way")
    assert compiles()


def test_an_empty_setting_turns_it_off(tmp_path, compiles, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("GRAPHEXEC_CACHE_DIR", "")
    monkeypatch.chdir(tmp_path)
    assert [compiles(), compiles(), list(tmp_path.iterdir())] == [True, True, []]


def test_the_least_recently_used_go_when_it_is_full_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(code_cache, "MAX_BYTES", 25_000)
    first, second, third = (f"{digit * 64}.code" for digit in "123")
    for age, key in enumerate([first, second]):
        code_cache.write(key, bytes(10_000))
        os.utime(folder / key, (age, age))
    (folder / "notes.txt").write_bytes(bytes(50_000))
    code_cache.read(first)
    code_cache.write(third, bytes(10_000))
    assert {each.name for each in folder.iterdir()} == {first, third, "notes.txt"}


def test_a_user_with_no_home_gets_code_and_may_name_a_cache(folder, compiles, monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.delenv("GRAPHEXEC_CACHE_DIR")
    monkeypatch.chdir(folder)
    assert [compiles(), compiles()] == [True, True]
    assert not (folder / "~").exists()
