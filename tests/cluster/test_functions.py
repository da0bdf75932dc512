"""A composed function's pool, and a SavedModel's."""

import asyncio
import os
import threading

import numpy as np
import pytest

import graphexec as gx
from tests.cluster.marks import ON_RAY

pytestmark = ON_RAY


class QuotaError(Exception):
    def __init__(self, *, left):
        super().__init__(f"only {left} left")
        self.left = left


@pytest.fixture(scope="module")
def remote(cluster, saved_model):
    """It closes over a session whose variable has changed, a variable, a bound step and ops."""
    session = gx.Session(saved_model)
    session.signatures["add"].sync(amount=5)
    serve, offset = session.signatures["serving_default"], gx.Variable(0.0)
    offset.assign(100)
    frozen = gx.Session(graph := gx.function(lambda x: -x).trace(np.float32(0)))
    negate = frozen.bind(graph.outputs[0].name, ["x"])

    @gx.op(concurrency=2)
    async def call(action):
        return action(session)

    @gx.function
    def score(x):
        return negate(serve(x=x)["y"]) + offset.read()

    @gx.function
    def work(x, *, action=lambda _: None):
        if x.dtype == np.int32:
            offset.assign_add(1)
        elif x.dtype == np.float64:
            session.signatures["add"](amount=1)
        else:
            return {"score": score(x), "acted": call(action)}
        return None

    with session, frozen, gx.cluster.Pool(work, retry_python_ops=True) as pool:
        yield pool


X = np.float32([1, 2])


async def acted(remote, action):
    return (await remote(X, action=action))["acted"]


async def test_a_function_takes_its_models_and_variables_along(remote):
    results = [result["score"].tolist() async for result in remote.map([X, X + 1])]
    assert results == [[97, 95], [95, 93]]
    assert await acted(remote, lambda session: session.signatures["add"].sync(amount=0)["total"]) == 5


async def test_a_replica_has_as_many_threads_as_cpus(remote):
    assert await acted(remote, lambda session: session.engine.options.threads) == 1


async def test_an_array_inside_an_object_comes_back_writable(remote):
    [array] = await acted(remote, lambda _: [np.zeros(100_000)])
    assert array.flags.writeable


async def test_a_functions_pool_is_a_node_of_a_local_function(remote):
    assert (await gx.function(lambda x: remote(x * 2)["score"] + 1)(X)).tolist() == [96, 92]


async def test_the_users_exception_comes_out_as_itself(remote):
    def fail(_):
        raise QuotaError(left=3)

    with pytest.raises(QuotaError, match="only 3 left\nRaised by PyCall 'call'") as raised:
        await acted(remote, fail)
    assert raised.value.left == 3
    assert "in fail" in str(raised.value.__cause__)


async def test_a_result_that_cannot_be_sent_is_an_error(remote):
    with pytest.raises(gx.errors.InvalidArgumentError, match=r"cannot be sent.*lock"):
        await acted(remote, lambda _: threading.Lock())


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
async def test_a_function_that_changes_a_variable_or_a_model_is_refused(remote, dtype):
    with pytest.raises(gx.errors.FailedPreconditionError, match=r"AssignAddVariableOp.*drift"):
        await remote(dtype(0))


async def test_a_python_op_runs_again_where_that_is_allowed(remote, tmp_path):
    def die_once(_):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return "survived"

    assert await acted(remote, die_once) == "survived"


async def test_a_function_streams_its_ops_as_it_does_locally(remote):
    async with remote.stream(X, action=lambda _: "done") as run:
        events = [(event.kind, event.node, event.value) async for event in run]
    assert ("result", "call", "done") in events
    assert (len(events), run.result["score"].tolist()) == (3, [97, 95])


async def test_a_stream_ends_with_its_steps_error(remote):
    with pytest.raises(ZeroDivisionError):
        async with remote.stream(X, action=lambda _: 1 / 0) as run:
            [_ async for _ in run]


async def test_a_stream_is_not_run_again_when_its_replica_dies(remote, tmp_path):
    def die(_):
        (tmp_path / str(os.getpid())).touch()
        os._exit(1)

    with pytest.raises(gx.errors.UnavailableError, match="replica died"):
        async with remote.stream(X, action=die) as run:
            [_ async for _ in run]
    assert len(list(tmp_path.iterdir())) == 1


def test_a_function_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    pool = gx.cluster.Pool(gx.function(lambda: gx.op(lock.locked)()))
    with pytest.raises(gx.errors.InvalidArgumentError, match=r"cannot be sent.*lock"), pool:
        pass


def test_a_function_with_a_journal_is_refused_since_its_runs_would_not_be_durable(tmp_path):
    durable = gx.function(lambda: 1).with_options(journal=gx.Journal(tmp_path / "runs.db"), run_id="a")
    with pytest.raises(gx.errors.InvalidArgumentError, match="has a journal"), gx.cluster.Pool(durable):
        pass


async def test_a_saved_model_gives_a_sessions_answers_and_outlives_a_node(cluster, saved_model):
    doomed = cluster.add_node(num_cpus=1, resources={"spot": 1}, object_store_memory=80 * 2**20)
    options = {"resources": {"spot": 1}}
    async with gx.cluster.Pool(saved_model, actor_options=options) as pool:
        serve = pool.signatures["serving_default"]
        assert (await serve(x=[1, 2]))["y"].tolist() == [3, 5]
        async with serve.stream(x=[1, 2]) as run:  # Among its events is a variable's handle.
            assert [3, 5] in [np.asarray(event.value).tolist() async for event in run]
        with pytest.raises(gx.errors.FailedPreconditionError, match="drift"):
            await pool.signatures["count"](words=["one"])
        cluster.remove_node(doomed)
        waiting = asyncio.create_task(serve(x=[3]))
        spare = cluster.add_node(num_cpus=1, resources={"spot": 1}, object_store_memory=80 * 2**20)
        assert (await waiting)["y"].tolist() == [7]
    cluster.remove_node(spare)
