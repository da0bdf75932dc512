"""The `graphexec` command, and the bundled example."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphexec as gx
from graphexec.cli import main

ROOT = Path(__file__).parent.parent


@pytest.fixture
def cli(g, tmp_path, monkeypatch, capsys):
    """Run `graphexec run model.pb ...`, and return its status, output and error output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments):
        g.load().save("model.pb")
        with pytest.raises(SystemExit) as caught:
            main(["run", "model.pb", *arguments])
        return caught.value.code, *capsys.readouterr()

    return run


def test_run_takes_literals_and_npy_files(g, cli):
    g.Sub(g.placeholder("a"), g.placeholder("b"), name="y")
    np.save("b.npy", [1.0, 2.0])
    result = cli("--feed", "a=[5, -5]", "--feed", "b=b.npy", "--fetch", "y", "--fetch", "b")
    assert result == (0, "y float32[2] = [ 4., -7.]\nb float32[2] = [1., 2.]\n", "")


def test_run_fetches_the_outputs_by_default(g, cli):
    g.LogicalNot(g.placeholder("x", "bool"), name="y")
    assert cli("--feed", "x=true") == (0, "y:0 bool[] = False\n", "")


@pytest.mark.parametrize(("text", "shown"), [("12", "b'12'"), ("a=b", "b'a=b'"), ("['a']", "[b'a']")])
def test_a_string_needs_no_quotes(g, cli, text, shown):
    g.Identity(g.placeholder("x", "string"))
    assert cli("--feed", f"x={text}")[1].endswith(f" = {shown}\n")


def test_a_name_is_printed_as_text(g, cli):
    g.Neg(1, name="[/red]\x1b[2J")
    assert cli()[1] == "[/red]?[2J:0 int32[] = -1\n"


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ("pixel=1", "Did you mean 'pixels'?"),
        ("pixels", "a feed looks like x=VALUE"),
        ("pixels=[1,", "cannot read '[1,' as float32"),
        ("pixels=absent.npy", "no file at 'absent.npy'"),
        ("pixels=pickled.npy", "not a readable .npy file"),
    ],
)
def test_an_error_is_one_line_and_a_failing_status(g, cli, feed, message):
    g.Neg(g.placeholder("pixels"))
    np.save("pickled.npy", np.array([{}]))
    status, output, error = cli("--feed", feed)
    assert (status, output, error.count("\n")) == (1, "", 1)
    assert message in error


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True, timeout=60)


def test_the_package_runs_as_a_module():
    assert python("-m", "graphexec", "--version").strip() == gx.__version__


def test_the_example_prints_its_results():
    lines = python(ROOT / "examples" / "collatz.py").splitlines()
    assert lines.count("closed a connection") == 3
    assert "27 reaches 1 in 111 steps" in lines
