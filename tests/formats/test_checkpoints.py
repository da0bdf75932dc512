"""Saving and restoring sessions, and the checkpoint format."""

import contextlib
import itertools
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import graphexec as gx
from graphexec.formats import table
from graphexec.formats.checkpoints import load_checkpoint
from graphexec.graph import files, proto
from tests.fixtures import TF1, TF2, TRAINING, copy

FILES = ["state.data-00000-of-00001", "state.index"]


@pytest.fixture
def counter(g):
    """A session on a graph that has no saver of its own."""
    handle = g.VarHandleOp(name="count", shared_name="count", dtype="int32", shape=[])
    g.AssignVariableOp(handle, g.placeholder("value", "int32"), name="set")
    g.ReadVariableOp(handle, dtype="int32", name="get")
    session = gx.Session(g.load())
    session.run_sync(feeds={"value": 1}, targets=["set"])
    return session


async def test_variables_and_tables_survive_saving_and_restoring(tmp_path):
    first, second = gx.Session(gx.load(TF2)), gx.Session(gx.load(TF2))
    await first.signatures["add"](amount=5), await first.signatures["count"](["new"])
    await first.asave(tmp_path / "state")
    await second.arestore(tmp_path / "state")
    assert (await second.signatures["add"](amount=1))["total"] == 6
    assert (await second.signatures["count"](["new", "old"]))["counts"].tolist() == [2, 8]


def checksums(index):
    records = table.read(index.read_bytes())
    skipped = (b"", b"_CHECKPOINTABLE_OBJECT_GRAPH")  # A model holds a list of objects unlike the first.
    return {key: proto.BundleEntry.FromString(value).crc32c for key, value in records if key not in skipped}


@pytest.mark.parametrize("model", [TF1, TF2], ids=["partitions", "strings"])
def test_our_keys_and_checksums_are_those_that_tensorflow_wrote(tmp_path, model):
    gx.Session(gx.load(model)).save(tmp_path / "state")
    assert checksums(tmp_path / "state.index") == checksums(model / "variables/variables.index")


def test_a_partitioned_variable_is_saved_in_parts_and_read_whole(tmp_path):
    gx.Session(gx.load(TF1)).save(tmp_path / "state")
    assert load_checkpoint(tmp_path)["w"].ravel().tolist() == list(range(200))


def test_a_graph_with_no_saver_names_tensors_after_their_nodes(counter, tmp_path):
    counter.save(tmp_path / "new" / "state")
    assert dict(load_checkpoint(tmp_path / "new")) == {"count": 1}
    assert gx.Session(gx.load(counter.graph.to_bytes(), checkpoint=tmp_path / "new")).run_sync("get") == 1


def test_a_save_that_stops_at_any_point_leaves_a_whole_checkpoint(counter, tmp_path, monkeypatch):
    seen, replace = [], os.replace

    def crashing(*paths):
        if next(moves_left) == 0:
            raise KeyboardInterrupt
        replace(*paths)

    for crash_at in range(5):
        counter.run_sync(feeds={"value": 1}, targets=["set"])
        counter.save(tmp_path / "state")
        counter.run_sync(feeds={"value": 2}, targets=["set"])
        moves_left = itertools.count(crash_at, -1)
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(os, "replace", crashing)
            counter.save(tmp_path / "state")
        seen.append(load_checkpoint(tmp_path / "state")["count"])
    assert seen == [1, 1, 2, 2, 2]
    assert sorted(os.listdir(tmp_path)) == FILES


def test_another_models_checkpoint_is_refused(counter):
    with pytest.raises(gx.errors.NotFoundError, match="has no tensor called 'count'"):
        counter.restore(TF1)


def test_a_folder_is_no_name_for_a_checkpoint(counter, tmp_path):
    with pytest.raises(gx.errors.InvalidArgumentError, match="prefix"):
        counter.save(tmp_path)


def test_a_graphs_weights_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        gx.load(TF1).model.weights["bias"][...] = 0


@pytest.mark.parametrize("name", FILES)
def test_a_change_to_any_byte_is_refused_or_harmless(counter, tmp_path, name):
    counter.save(tmp_path / "state")
    content = (tmp_path / name).read_bytes()
    for at in range(len(content)):
        (tmp_path / name).write_bytes(content[:at] + bytes([content[at] ^ 0x81]) + content[at + 1 :])
        with contextlib.suppress(gx.errors.DataLossError):
            assert dict(load_checkpoint(tmp_path / "state")) == {"count": 1}


@pytest.mark.parametrize(
    ("name", "damage", "status", "message"),
    [
        ("variables.index", None, "NotFoundError", "'variables.index' is missing"),
        ("variables.index", lambda data: data[:-9], "DataLossError", "cut off"),
        ("variables.data-00001-of-00002", None, "NotFoundError", "00001-of-00002' is missing"),
        ("variables.data-00000-of-00002", lambda data: data[:-9], "DataLossError", "cut off at 791 bytes"),
        ("variables.data-00000-of-00002", lambda data: data[::-1], "DataLossError", "'w' fails its checksum"),
        (
            "variables.data-00000-of-00002",
            lambda data: b"version https://git-lfs",
            "DataLossError",
            "Git LFS",
        ),
    ],
)
def test_damaged_variables_are_named(tmp_path, name, damage, status, message):
    path = copy(TF1, tmp_path) / "variables" / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(getattr(gx.errors, status), match=message):
        gx.load(tmp_path / "model")


def test_a_graphs_own_saver_writes_where_it_is_allowed(tmp_path):
    graph = gx.load(TF1)
    saver = graph.model.saver
    gx.Session(graph, allow_files=tmp_path).run_sync(saver.save, {saver.filename: str(tmp_path / "state")})
    assert sorted(os.listdir(tmp_path)) == FILES
    assert np.array_equal(load_checkpoint(tmp_path)["w"], graph.model.weights["w"])


def test_a_slice_is_restored_across_partitions(g):
    [block] = g.RestoreV2(str(TF1 / "variables/variables"), ["w"], ["100 2 33,2:1,1"], dtypes=["float32"])
    assert gx.Session(g.load(), allow_files=True).run_sync(block).tolist() == [[67], [69]]


def test_a_tensor_is_restored_from_a_shard_that_is_larger_than_memory(g, tmp_path):
    prefix, values = str(tmp_path / "state"), np.arange(1 << 16, dtype=np.float32)
    g.SaveV2(prefix, ["w"], [""], [values], name="save")
    [restored] = g.RestoreV2(prefix, ["w"], [""], dtypes=["float32"])
    with gx.Session(g.load(), allow_files=tmp_path) as session:
        session.run_sync(targets=["save"])
        os.truncate(tmp_path / FILES[0], 1 << 40)
        assert np.array_equal(session.run_sync(restored), values)


def test_sessions_share_the_one_copy_of_a_checkpoints_weights(g, tmp_path):
    size = 8 << 20
    weights = g.VariableV2(dtype="float32", shape=(size // 4,), name="weights")
    initialize = g.Assign(weights, g.Fill([size // 4], 1.5))
    with gx.Session(g.load()) as session:
        session.run_sync(targets=[initialize])
        session.save(tmp_path / "checkpoint")
    tracemalloc.start()
    try:
        graph = gx.load(g.message, checkpoint=tmp_path / "checkpoint")
        with gx.Session(graph), gx.Session(graph) as second:
            _, peak = tracemalloc.get_traced_memory()
            assert second.run_sync(weights)[-1] == 1.5
    finally:
        tracemalloc.stop()
    assert peak < 0.25 * size  # The one copy is in pages that tracemalloc does not see.


@pytest.mark.parametrize(
    ("state", "encoding", "value"),
    [
        ('model_checkpoint_path: "/elsewhere/état"', "utf-8", 1),
        ('model_checkpoint_path: "C:\\\\runs\\\\état"\r\n', "utf-16", 1),
        ('model_checkpoint_path: "runs/7/état"', "utf-8-sig", 1),
        ('model_checkpoint_path: "best/état"', "utf-8", 2),
    ],
)
def test_a_state_file_chooses_among_a_folders_checkpoints(counter, tmp_path, state, encoding, value):
    for number, name in enumerate(["other", "état", "best/état"]):
        counter.run_sync(feeds={"value": number}, targets=["set"])
        counter.save(tmp_path / name)
    (tmp_path / "checkpoint").write_bytes(state.encode(encoding))
    assert load_checkpoint(tmp_path)["count"] == value


def test_an_empty_state_file_leaves_the_only_checkpoint(counter, tmp_path):
    counter.save(tmp_path / "state")
    (tmp_path / "checkpoint").touch()
    assert load_checkpoint(tmp_path)["count"] == 1


@pytest.mark.slow
def test_a_state_file_is_followed_in_an_ascii_locale(counter, tmp_path):
    counter.save(tmp_path / "état")
    (tmp_path / "checkpoint").write_bytes('model_checkpoint_path: "état"'.encode())
    code = "import sys, graphexec; print(graphexec.load_checkpoint(sys.argv[1])['count'])"
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], env=ascii_only) == b"1\n"


def save_as(session, value, prefix):
    session.run_sync(feeds={"value": value}, targets=["set"])
    session.save(prefix)


def test_a_save_becomes_the_latest_in_its_folders_state_file(counter, tmp_path):
    save_as(counter, 1, tmp_path / "ckpt-1")
    listed = 'all_model_checkpoint_paths: "ckpt-1"\nall_model_checkpoint_timestamps: 12.5\n'
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ckpt-1"\n' + listed)
    save_as(counter, 2, tmp_path / "ckpt-2")
    assert load_checkpoint(tmp_path)["count"] == 2
    assert (tmp_path / "checkpoint").read_text() == 'model_checkpoint_path: "ckpt-2"\n' + listed


def test_a_save_leaves_alone_a_file_that_is_only_called_checkpoint(counter, tmp_path):
    (tmp_path / "checkpoint").write_text("my notes")
    counter.save(tmp_path / "state")
    assert (tmp_path / "checkpoint").read_text() == "my notes"


@pytest.mark.parametrize("older", ["run/older", "run/variables/variables", "run"])
def test_a_folder_that_could_mean_two_checkpoints_is_refused(counter, tmp_path, older):
    save_as(counter, 1, tmp_path / older), save_as(counter, 2, tmp_path / "run/newer")
    with pytest.raises(gx.errors.InvalidArgumentError, match="several checkpoints; name one"):
        counter.restore(tmp_path / "run")


@pytest.mark.parametrize("written", [".", "/elsewhere/run/"])
def test_a_state_file_may_name_its_own_folder_as_the_prefix(counter, tmp_path, written):
    save_as(counter, 1, tmp_path / "state"), save_as(counter, 2, tmp_path / "other")
    for name in FILES:
        (tmp_path / name).rename(tmp_path / name.removeprefix("state"))
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{written}"')
    assert load_checkpoint(tmp_path)["count"] == 1


def drafts_in(folder):
    return list(folder.glob(".*.draft"))


@pytest.mark.slow
def test_a_save_removes_the_draft_of_a_killed_writer_once_that_is_old(counter, tmp_path):
    code = "import os, sys, graphexec.graph.files as f; f.write_atomically(sys.argv[1], map(os._exit, [0]))"
    subprocess.run([sys.executable, "-c", code, tmp_path / "killed"], check=True)
    counter.save(tmp_path / "state")
    [draft] = drafts_in(tmp_path)
    (tmp_path / ".mine.draft").touch()
    os.utime(draft, (0, 0)), os.utime(tmp_path / ".mine.draft", (0, 0))
    counter.save(tmp_path / "state")
    assert sorted(os.listdir(tmp_path)) == [".mine.draft", *FILES]


def test_a_save_spares_the_draft_of_a_live_writer_however_old(counter, tmp_path):
    def stalling():
        os.utime(*drafts_in(tmp_path), (0, 0))
        counter.save(tmp_path / "state")
        yield b"whole"

    files.write_atomically(tmp_path / "slow", stalling())
    assert (tmp_path / "slow").read_bytes() == b"whole"


def test_saving_again_needs_no_hard_links(counter, tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    save_as(counter, 1, tmp_path / "state"), save_as(counter, 2, tmp_path / "state")
    assert (load_checkpoint(tmp_path)["count"], sorted(os.listdir(tmp_path))) == (2, FILES)


def test_the_save_op_writes_the_very_records_that_tensorflow_does(g, tmp_path):
    g.Save(str(tmp_path / "old"), ["w"], [[[1.0, 2.0], [3.0, 4.0]]], name="save")
    gx.Session(g.load(), allow_files=tmp_path).run_sync(targets="save")
    ours, theirs = (dict(table.read(path.read_bytes())) for path in (tmp_path / "old", TRAINING / "old-7"))
    assert ours == theirs


@pytest.mark.parametrize(
    "value",
    [
        np.float16([-1.5]),
        np.int8(-128),
        np.uint64([2**63]),
        np.bool_([[True]]),
        np.complex64([1j, 2]),
        [b"a\0", b""],
    ],
    ids=repr,
)
def test_the_restore_op_gives_what_the_save_op_wrote_and_not_an_older_bundle(g, tmp_path, value):
    path, tensor = str(tmp_path / "state"), g.const(value, getattr(value, "dtype", "string"))
    older = g.SaveV2(path, ["x"], [""], [0.0])
    restored = g.Restore(path, "x", dt=tensor.dtype, after=[g.Save(path, ["x"], [tensor], after=[older])])
    result = gx.Session(g.load(), allow_files=tmp_path).run_sync(restored)
    assert result.tolist() == np.asarray(value, tensor.dtype).tolist()


def test_the_v1_ops_save_slices_only_where_allowed(g, tmp_path):
    g.SaveSlices(str(tmp_path / "old"), ["w", "w"], ["3 0,1", "3 1,2"], [[1.0], [2.0, 3.0]], name="save")
    with pytest.raises(gx.errors.PermissionDeniedError, match="allow_files"):
        gx.Session(g.load()).run_sync(targets="save")
    gx.Session(g.load(), allow_files=tmp_path).run_sync(targets="save")
    assert load_checkpoint(tmp_path / "old")["w"].tolist() == [1, 2, 3]
