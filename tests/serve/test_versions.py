"""Which versions take traffic, and when."""

import asyncio
import logging
import shutil
import weakref

import fsspec
import numpy as np
import pytest

import graphexec as gx
from graphexec.graph import tensors
from graphexec.serve import App
from tests.graphs import Builder
from tests.probes import Gate
from tests.serve.models import calling, half_plus, model_config, publish, saved, serving, write_warmup

WARM = {"enable_model_warmup": True}


def affine(offset):
    """As half_plus, but quicker to load."""
    g = Builder()
    x = g.placeholder("x", shape=[None])
    return saved(g, serving_default=({"x": x}, {"y": g.AddV2(x, float(offset))}))


def with_versions(base, *numbers):
    for number in numbers:
        publish(base, number, affine(number))
    return base


async def until(client, version, state):
    async with asyncio.timeout(30):
        while (await client.states()).get(version) != state:
            await asyncio.sleep(0.002)


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", {10}),
        ("latest { num_versions: 2 }", {2, 10}),
        ("all {}", {1, 2, 10}),
        ("specific { versions: 1 versions: 2 versions: 7 }", {1, 2}),
    ],
)
async def test_the_policy_chooses_the_versions(tmp_path, policy, served):
    base = with_versions(tmp_path / "model", 1, 2, 10)
    publish(base, "temp-99", affine(99))
    (base / "98").write_text("a file")
    (config := tmp_path / "config").write_text(model_config(m=(base, f"model_version_policy {{ {policy} }}")))
    async with serving(model_config_file=str(config)) as client:
        assert await client.states("m") == dict.fromkeys(served, "AVAILABLE")
        assert await client.offset("m") == max(served)
        assert await client.offset(f"m/versions/{min(served)}") == min(served)


async def test_polling_finds_a_new_version_and_a_rollback(tmp_path):
    async with serving(with_versions(tmp_path, 1), file_system_poll_wait_seconds=0.005) as client:
        publish(tmp_path, 2, affine(2))
        await until(client, 1, "END")
        assert await client.offset() == 2
        shutil.rmtree(tmp_path / "2")
        await until(client, 2, "END")
        assert await client.offset() == 1


async def test_the_last_version_serves_on_when_its_folder_goes_and_is_reloaded_when_it_returns(tmp_path):
    async with serving(base := with_versions(tmp_path / "model", 1)) as client:
        for gone in (base / "1", base):
            shutil.rmtree(gone)
            await client.poll()
            assert await client.offset() == 1
        publish(base, 1, affine(5))
        await client.poll()
        assert await client.offset() == 5 and await client.states() == {1: "AVAILABLE"}


def with_no_kernel():
    g = Builder()
    x = g.placeholder("x")
    g.node("y", "NoSuchOp", "x")
    return saved(g, serving_default=({"x": x}, {"y": "y:0"}))


def with_no_value():
    g = Builder()
    value = g.ReadVariableOp(g.VarHandleOp(dtype="float32", shape=[], shared_name="v"), dtype="float32")
    return saved(g, serving_default=({}, {"y": value}))


@pytest.mark.parametrize(
    ("broken", "code"),
    [
        (affine(2).SerializeToString()[:90], "DATA_LOSS"),
        (with_no_kernel(), "UNIMPLEMENTED"),
        (with_no_value(), "FAILED_PRECONDITION"),
    ],
    ids=["cut off", "no kernel", "no value"],
)
async def test_a_broken_version_takes_no_traffic_until_it_is_mended(tmp_path, broken, code):
    async with serving(with_versions(tmp_path, 1), max_num_load_retries=0, **WARM) as client:
        publish(tmp_path, 2, broken)
        await client.poll(3)
        assert await client.offset() == 1
        [status] = (await client.get("/v1/models/default/versions/2")).json()["model_version_status"]
        assert (status["state"], status["status"]["error_code"]) == ("END", code)
        publish(tmp_path, 2, affine(2))
        await client.poll()
        assert await client.offset() == 2


@pytest.mark.parametrize("part", ["saved_model.pb", "variables/*.index", "variables/*.data*", "assets/*"])
@pytest.mark.parametrize("is_cut", [False, True])
async def test_a_half_copied_version_takes_no_traffic(tmp_path, part, is_cut):
    async with serving(with_versions(tmp_path, 1)) as client:
        path = next(shutil.copytree("tests/fixtures/tf2", tmp_path / "2").glob(part))
        content = path.read_bytes()
        path.unlink()
        for size in (1, 2, 3):
            if is_cut:  # Only its growing shows that a vocabulary is not whole.
                path.write_bytes(content[:size])
            await client.poll(1)
        assert await client.offset() == 1
        path.write_bytes(content)
        await client.poll()
        assert (await client.states())[2] == "AVAILABLE"


async def test_a_version_that_fails_is_tried_again_a_few_times(tmp_path):
    tries = []

    def failing(x):
        tries.append(x)
        raise gx.errors.FailedPreconditionError("not yet")

    options = {"max_num_load_retries": 2, "load_retry_interval_micros": 0}
    publish(with_versions(tmp_path, 1), 2, calling(failing, effect=gx.Effect.READS))
    async with serving(tmp_path, **options, **WARM) as client:
        assert await client.offset() == 1
        each = len(tries)
        await client.poll(5)
    assert len(tries) == 3 * each > 0


async def test_a_version_takes_traffic_once_warm_and_if_its_files_held_still(tmp_path):
    gate = Gate()
    async with serving(with_versions(tmp_path, 1), **WARM) as client:
        folder = publish(tmp_path, 2, calling(gate.wait, effect=gx.Effect.READS))
        polling = asyncio.create_task(client.poll())
        await gate.entered.wait()
        assert await client.states() == {1: "AVAILABLE", 2: "LOADING"} and await client.offset() == 1
        (folder / "late").touch()
        gate.opened.set()
        await polling
        assert await client.offset() == 1
        await client.poll()
        assert await client.offset() == 0


async def test_the_old_version_finishes_its_requests_and_is_then_freed(tmp_path):
    gate = Gate()
    publish(tmp_path, 1, calling(gate.wait))
    async with serving(tmp_path) as client:
        graph = weakref.ref(client.app.repository.find("default").session.graph)
        held = asyncio.create_task(client.offset())
        await gate.entered.wait()
        publish(tmp_path, 2, affine(2))
        await client.poll()
        assert await client.states() == {1: "UNLOADING", 2: "AVAILABLE"} and await client.offset() == 2
        gate.opened.set()
        assert await held == 0
        await until(client, 1, "END")
        assert graph() is None


async def test_made_up_inputs_compile_a_signature_and_change_no_state():
    async with serving("tests/fixtures/tf2", enable_batching=True, **WARM) as client:
        signature = client.app.repository.find("default").session.signatures["serving_default"]
        await client.ask({"inputs": {"x": [1]}})
        assert any(region.code for region in signature.explain().regions)
        assert (await client.ask({"signature_name": "add", "inputs": 5}))["outputs"]["total"] == 5


async def test_a_signature_whose_outputs_prove_not_to_be_rows_runs_alone(tmp_path):
    g = Builder()
    x = g.placeholder("x", shape=[None])
    publish(tmp_path, 1, saved(g, serving_default=({"x": x}, {"y": g.Sum(x, 0, keep_dims=True)})))
    async with serving(tmp_path, enable_batching=True, **WARM) as client:
        answers = await asyncio.gather(*(client.ask({"inputs": [n, 1, 1]}) for n in range(3)))
    assert answers == [{"outputs": [n + 2]} for n in range(3)]


async def test_a_new_version_rehearses_the_old_ones_requests_until_it_is_as_fast(tmp_path):
    seen = []

    async def steady(x):
        await asyncio.sleep(0.002)
        return x

    async def slow_at_first(x):
        seen.append(x.tolist())
        await asyncio.sleep(0.3 if seen.count([7, 8]) == 1 else 0)
        return x

    publish(tmp_path, 1, calling(steady, effect=gx.Effect.READS))
    async with serving(tmp_path, **WARM) as client:
        await client.ask({"inputs": [7, 8]})
        publish(tmp_path, 2, calling(slow_at_first, effect=gx.Effect.READS))
        await client.poll()
        assert (await client.states())[2] == "AVAILABLE" and seen.count([7, 8]) >= 2


def predict_log(value):
    return {"predict_log": {"request": {"inputs": {"x": tensors.to_proto(value)}}}}


async def test_a_models_own_requests_warm_it(tmp_path):
    examples = {"example_list": {"examples": [gx.example({"x": 1.0})] * 3}}
    task = {"model_spec": {"signature_name": "regress"}, "method_name": "tensorflow/serving/regress"}
    write_warmup(
        publish(tmp_path, 1, half_plus(2)),
        predict_log(np.ones((7, 1), np.float32)),
        {"classify_log": {"request": {"model_spec": {"signature_name": "classify"}, "input": examples}}},
        {"multi_inference_log": {"request": {"tasks": [task], "input": examples}}},
    )
    async with serving(tmp_path, num_request_iterations_for_warmup=2, **WARM) as client:
        signatures = client.app.repository.find("default").session.signatures
        [region] = signatures["serving_default"].explain().regions
        assert [(code.inputs, code.calls) for code in region.code] == [("float32[7,1]", 2)]
        assert all("[3" in str(signatures[name].explain()) for name in ("classify", "regress"))


@pytest.mark.parametrize(
    ("logs", "damage", "message"),
    [
        ([predict_log(np.ones(1))], bytes, "tf_serving_warmup_requests failed: 'x' must be float32"),
        ([predict_log(np.ones(1, np.float32))], lambda content: content[:-1], "cut off"),
        ([predict_log(np.ones(1, np.float32))], lambda content: content.replace(b"x", b"y"), "cut off"),
        ([{}], bytes, "must be one of"),
        ([{"predict_log": {}}] * 1001, bytes, "more than 1,000"),
    ],
)
async def test_a_bad_warm_up_file_fails_its_version(tmp_path, logs, damage, message):
    path = write_warmup(publish(tmp_path, 1, affine(1)), *logs)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(gx.errors.OpError, match=message):
        await App(tmp_path).__aenter__()


async def test_a_signature_that_cannot_be_served_leaves_the_others(tmp_path):
    async with serving("tests/fixtures/tf1") as client:
        assert "only dense tensors" in await client.ask(
            {"signature_name": "negate", "inputs": {}}, status=400
        )


async def test_a_label_moves_once_its_version_is_available(tmp_path):
    base, config = with_versions(tmp_path / "model", 1, 2), tmp_path / "config"

    def point(stable, *versions):
        policy = f"model_version_policy {{ specific {{ versions: {list(versions)} }} }}"
        config.write_text(
            model_config(m=(base, f'{policy} version_labels {{ key: "stable" value: {stable} }}'))
        )

    point(1, 1, 2)
    async with serving(model_config_file=str(config)) as client:
        assert [await client.offset(each) for each in ("m/labels/stable", "m")] == [1, 2]
        assert await client.states("m/labels/stable") == {1: "AVAILABLE"}
        point(3, 2, 3)
        await client.app.repository.poll_config()
        assert await client.offset("m/labels/stable") == 1
        publish(base, 3, affine(3))
        await client.poll()
        assert await client.offset("m/labels/stable") == 3
        await client.ask({"inputs": 0}, "/v1/models/m/versions/1:predict", 404)


async def test_a_new_config_adds_moves_and_drops_models_and_a_bad_one_changes_nothing(tmp_path, caplog):
    one, five, config = with_versions(tmp_path / "one", 1), tmp_path / "five", tmp_path / "config"
    publish(five, 1, affine(5))
    config.write_text(model_config(a=one, b=one))
    async with serving(model_config_file=str(config), model_config_file_poll_wait_seconds=0.005) as client:
        for text in ("", "model_config_list { config { nam"):
            config.write_text(text)
            await client.app.repository.poll_config()
            assert await client.offset("b") == 1
        assert "The config stays as it was" in caplog.text
        config.write_text(model_config(a=five, c=one, d=tmp_path / "absent"))
        async with asyncio.timeout(30):
            while (await client.get("/v1/models/b")).status_code != 404:
                await asyncio.sleep(0.002)
        assert [await client.offset(name) for name in "ac"] == [5, 1]
        assert (await client.get("/readyz")).status_code == 200


async def test_by_default_the_config_is_read_once(tmp_path):
    base, config = with_versions(tmp_path / "model", 1), tmp_path / "config"
    config.write_text(model_config(a=base))
    async with serving(model_config_file=str(config), file_system_poll_wait_seconds=0.005) as client:
        config.write_text(model_config(b=base))
        with_versions(base, 2)
        while await client.offset("a") != 2:
            await asyncio.sleep(0.002)
        assert list(client.app.repository.models) == ["a"]


async def test_with_a_base_path_it_waits_for_a_first_version_and_says_so_once(tmp_path, caplog):
    base = tmp_path / "new\nline"
    async with serving(model_base_path=str(base), file_system_poll_wait_seconds=1000) as client:
        await client.poll(3)
        assert [(await client.get(path)).status_code for path in ("/livez", "/readyz")] == [200, 503]
        with_versions(base, 1)
        await client.poll()
        assert (await client.get("/readyz")).status_code == 200
    [warning] = (each.getMessage() for each in caplog.records if each.levelno == logging.WARNING)
    assert "\n" not in warning


async def test_a_base_path_may_be_a_url(tmp_path):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put("tests/fixtures/tf2", f"{url}/1", recursive=True)
    try:
        async with serving(url) as client:
            assert await client.ask({"inputs": {"x": [1, 2]}}) == {"outputs": [3, 5]}
            memory.pipe(f"{url}/2/saved_model.pb", affine(2).SerializeToString())
            await client.poll()
            assert await client.offset() == 2
    finally:
        memory.rm(url, recursive=True)
    async with serving(with_versions(tmp_path, 3).as_uri()) as client:
        assert await client.offset() == 3


async def test_a_base_path_and_a_version_may_be_links_with_odd_names(tmp_path):
    (base := tmp_path / "a [b]::c*").mkdir()
    (base / "4").symlink_to(publish(tmp_path / "store", "blob", affine(4)))
    (tmp_path / "current").symlink_to(base)
    for path in (base, tmp_path / "current", base / "4", base / "4" / "saved_model.pb"):
        async with serving(path) as client:
            assert await client.offset() == 4


async def test_a_version_is_loaded_again_if_a_copy_had_stalled_in_an_asset(tmp_path):
    shutil.copytree("tests/fixtures/tf2", tmp_path / "2")
    whole = (words := tmp_path / "2" / "assets" / "words.txt").read_bytes()
    words.write_bytes(whole.splitlines(keepends=True)[0])
    request = {"signature_name": "count", "inputs": ["one"]}
    async with serving(with_versions(tmp_path, 1)) as client:
        assert (await client.ask(request))["outputs"]["ids"] != [1]
        words.write_bytes(whole)
        await client.poll(1)
        assert await client.states() == {2: "AVAILABLE"}
        await client.poll(1)
        assert (await client.ask(request))["outputs"]["ids"] == [1]
        loaded = client.app.repository.find("default")
        words.touch()
        await client.poll()
        assert client.app.repository.find("default") is loaded
