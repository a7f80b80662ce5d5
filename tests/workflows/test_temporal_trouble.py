"""Passing trouble with Temporal is named as what it is, and never ends a run that has begun."""

import asyncio
import uuid

import pytest

from servesmith import Client, NoWorkerError, ServesmithError, UnavailableError
from servesmith.backends.temporal import ask_status, connect
from tests.workflows.internals import look_often
from tests.workflows.relay import THROTTLED, TIMED_OUT, relay_to
from tests.workflows.server import temporal_server
from tests.workflows.world import spec

WAIT = "wait_for_readiness"
HISTORY = "GetWorkflowExecutionHistory"


@pytest.fixture
async def relay(temporal_address):
    async with relay_to(temporal_address) as relay:
        yield relay


@pytest.fixture
async def client(script, relay, monkeypatch):
    look_often(monkeypatch)
    async with await Client.connect(relay.address, task_queue=script.task_queue) as client:
        yield client


@pytest.mark.full
async def test_temporals_own_rate_limit_is_named_as_one():
    with temporal_server("frontend.namespaceRPS=1") as address:
        async with await Client.connect(address, task_queue="limited") as client:
            reads = (client.operation(f"team/web/{uuid.uuid4()}").report() for _ in range(30))
            errors = await asyncio.gather(*reads, return_exceptions=True)
    assert {error.code for error in errors} - {"not_found"} == {"unavailable"}
    limited = next(error for error in errors if error.code == "unavailable")
    assert "Temporal is limiting the rate of requests" in limited.message
    assert "rate limit" in limited.hint


@pytest.mark.full
async def test_a_throttled_query_is_not_blamed_on_the_worker(script, relay, client):
    hold = script.hold(WAIT)
    operation = await client.deploy(spec())
    relay.refusals["QueryWorkflow"] = THROTTLED
    with pytest.raises(ServesmithError, match="limiting the rate") as refusal:
        await operation.report()
    assert (type(refusal.value), refusal.value.code) == (UnavailableError, "unavailable")
    hold.release()
    assert (await operation.result()).outcome == "succeeded"


@pytest.mark.parametrize("where", ["worker", "server"])
async def test_a_watch_goes_on_after_a_query_has_failed(script, relay, client, where):
    hold = script.hold(WAIT)
    reports = (await client.deploy(spec())).watch()
    await script.reaching(hold)
    if where == "worker":
        script.runner.failing_queries = 1
    else:
        relay.refusals["QueryWorkflow"] = TIMED_OUT
    [warning] = (await anext(reports)).warnings
    assert "Waiting for it to come back" in warning
    relay.refusals.clear()
    recovered = await anext(reports)
    assert (recovered.step(WAIT).state, recovered.warnings) == ("running", [])
    hold.release()
    assert [report async for report in reports][-1].outcome == "succeeded"


async def test_a_run_is_left_alone_while_the_client_cannot_see_that_it_began(script, relay, client):
    hold = script.hold(WAIT)
    relay.refusals = {HISTORY: THROTTLED, "DescribeTaskQueue": TIMED_OUT}
    starting = asyncio.ensure_future(client.deploy(spec()))
    await script.until(lambda: starting.done() or relay.calls["DescribeTaskQueue"] > 2)
    relay.refusals.clear()
    operation = await starting
    hold.release()
    assert (await operation.result()).outcome == "succeeded"


async def test_a_run_that_no_worker_takes_is_withdrawn(script, temporal_address, monkeypatch):
    look_often(monkeypatch)
    async with await Client.connect(temporal_address, task_queue="unpolled") as client:
        with pytest.raises(NoWorkerError, match="'unpolled'"):
            await client.deploy(spec())
    assert (await script.handle().describe()).status.name == "TERMINATED"


@pytest.mark.full
async def test_workers_that_are_too_old_for_a_workflow_are_not_said_to_have_stopped(
    script, temporal_address
):
    temporal = await connect(temporal_address)
    handle = await temporal.start_workflow(
        "OfTheNextRelease", id=str(uuid.uuid4()), task_queue=script.task_queue
    )
    error = None
    while not isinstance(error, NoWorkerError) or "keep failing" not in error.message:
        [error] = await asyncio.gather(ask_status(temporal, handle), return_exceptions=True)
    await handle.terminate()
    assert "older than it is" in error.hint
