"""Tasks through a real forwarder: results, retries and dead letters."""

import asyncio
import base64
import random

import pytest
from aiohttp import web

from servesmith.backends.queues.redis import stream
from servesmith.backends.tasks import leases
from servesmith.backends.tasks.leases import DeliveryLease
from servesmith.core.errors import UnavailableError
from servesmith.core.tasks.task import MAX_BODY_BYTES
from servesmith.core.values.bodies import Body
from servesmith.workers.forwarder import intake
from tests.workers.forwarder.rig import HELLO, on_both, until

FORM = Body(random.Random(0).randbytes(5_000_000), "multipart/form-data; boundary=x")


@on_both
async def test_a_task_comes_back_as_a_result(rig):
    task_id = await rig.tasks.submit(HELLO)
    assert (await rig.tasks.result(task_id)).state == "pending"

    await rig.forwarder()
    task = await rig.finished(task_id)

    assert (task.state, task.attempts, task.status, task.error) == ("succeeded", 1, 200, None)
    assert task.body == HELLO
    assert task.submitted_at <= task.finished_at
    assert "body" not in task.model_dump_json()
    (request,) = rig.model.requests
    assert (request.target, request.task_id) == ("/predict", task_id)
    await rig.settled()


@pytest.mark.full
@on_both
async def test_a_large_upload_comes_back_whole_and_leaves_no_payload(rig):
    task_id = await rig.tasks.submit(FORM)
    assert await rig.store.get("payloads", task_id) == FORM.content

    await rig.forwarder()

    assert (await rig.finished(task_id)).body == FORM
    await rig.settled()
    assert await rig.store.get("payloads", task_id) is None


@pytest.mark.full
async def test_the_limit_holds_to_the_byte_for_answers(rig):
    largest = Body(bytes(MAX_BODY_BYTES))
    await rig.forwarder()
    assert (await rig.finished(await rig.tasks.submit(largest))).body == largest

    rig.model.script = [web.Response(body=bytes(MAX_BODY_BYTES + 1))]
    task = await rig.finished(await rig.tasks.submit(HELLO))

    assert (task.state, task.attempts) == ("failed", 1)
    assert "64 MiB" in task.error.message
    await rig.store.purge()


@on_both
async def test_another_producers_task_needs_no_record(rig):
    await rig.produce(id="from-go", body='{"text": "héllo"}')
    await rig.produce(
        id="wav", content_type="audio/wav", body_base64=base64.b64encode(b"\xff").decode()
    )
    await rig.forwarder()

    assert (await rig.finished("from-go")).body.json() == {"text": "héllo"}
    assert (await rig.finished("wav")).body == Body(b"\xff", "audio/wav")


async def test_no_more_than_concurrency_is_leased(rig):
    rig.model.gate.clear()
    task_ids = [await rig.tasks.submit(HELLO) for _ in range(5)]
    pod = await rig.forwarder(concurrency=3)
    await until(lambda: len(rig.model.requests) == 3)

    assert await pod.status() == {"in_flight": 3, "idle_seconds": 0}
    others = await rig.queue.tasks.receive(10, 0)
    assert [delivery.count for delivery in others] == [1, 1]

    for delivery in others:
        await rig.queue.tasks.give_back(delivery)
    rig.model.gate.set()
    await rig.settled()
    assert sorted(rig.model.task_ids) == sorted(task_ids)
    await until(pod.is_idle)


async def test_slow_acknowledgements_hold_up_the_model_only_past_a_bound(rig, monkeypatch):
    let_through, acknowledge = asyncio.Event(), DeliveryLease.acknowledge

    async def slowly(lease):
        await let_through.wait()
        await acknowledge(lease)

    monkeypatch.setattr(DeliveryLease, "acknowledge", slowly)
    monkeypatch.setattr(intake, "_MOST_FINISHED", 3)
    task_ids = [await rig.tasks.submit(HELLO) for _ in range(6)]
    pod = await rig.forwarder(concurrency=1)
    try:
        assert (await rig.finished(task_ids[3])).state == "succeeded"
        assert (await pod.status())["in_flight"] == 4
        others = await rig.queue.tasks.receive(10, 0)
        assert len(others) == 2
    finally:
        let_through.set()
    for delivery in others:
        await rig.queue.tasks.give_back(delivery)
    await rig.settled()
    assert sorted(rig.model.task_ids) == sorted(task_ids)


async def test_nothing_is_taken_until_the_model_is_ready(rig):
    rig.model.healthy = False
    task_id = await rig.tasks.submit(HELLO)
    pod = await rig.forwarder()
    await until(lambda: len(rig.model.probes) >= 3)

    assert await pod.status() == {"in_flight": 0, "idle_seconds": 0}
    (untouched,) = await rig.queue.tasks.receive(1, 0)
    assert untouched.count == 1

    await rig.queue.tasks.give_back(untouched)
    rig.model.healthy = True
    assert (await rig.finished(task_id)).attempts == 1


async def test_deliveries_that_never_reach_the_model_use_no_attempt(rig):
    pod = await rig.forwarder(readiness_path=None, max_attempts=1)
    await until(pod.is_idle)
    await rig.model.stop()
    task_id = await rig.tasks.submit(HELLO)
    for _ in range(3):
        (delivery,) = await until(lambda: rig.queue.tasks.receive(1, 0))
        await rig.queue.tasks.give_back(delivery)

    await rig.model.start()

    task = await rig.finished(task_id)
    assert (task.state, task.attempts) == ("succeeded", 1)


@pytest.mark.parametrize("mishap", [500, 408, 429, "hang up", "hang"])
async def test_a_passing_failure_is_retried(rig, mishap):
    rig.model.script = [mishap]
    await rig.forwarder(task_timeout=1 if mishap == "hang" else 60)

    task = await rig.finished(await rig.tasks.submit(HELLO))

    assert (task.state, task.attempts, task.body) == ("succeeded", 2, HELLO)
    assert [request.headers["Servesmith-Attempt"] for request in rig.model.requests] == ["1", "2"]


@pytest.mark.full
@on_both
async def test_a_task_that_keeps_failing_backs_off_and_becomes_a_dead_letter(rig, delays):
    rig.model.script = [500, web.Response(status=429, headers={"Retry-After": "90"}), 503]
    await rig.forwarder()
    task_id = await rig.tasks.submit(HELLO)

    task = await rig.finished(task_id)

    assert (task.state, task.attempts, task.status) == ("failed", 3, 503)
    assert (task.error.code, task.body.text) == ("task_failed", "said 503")
    assert 1 <= delays[0] <= 1.25
    assert delays[1:] == [90]
    await rig.settled(dead_letters=1)
    for _ in range(2):
        (letter,) = await rig.tasks.dead_letters()
        assert (letter.id, letter.attempts, letter.when) == (task_id, 3, task.finished_at)
        assert letter.reason == "The model answered 503: said 503"


@pytest.mark.parametrize("status", [422, 307])
async def test_a_refusal_by_the_model_is_final(rig, status):
    rig.model.script = [web.Response(status=status, headers={"Location": "/elsewhere"})]
    await rig.forwarder()

    task = await rig.finished(await rig.tasks.submit(HELLO))

    assert (task.state, task.attempts, task.status) == ("failed", 1, status)
    await rig.settled(dead_letters=1)
    assert len(rig.model.requests) == 1


@pytest.mark.full
@on_both
async def test_malformed_messages_become_dead_letters_at_once(rig):
    await rig.queue.tasks.send(b"not json")
    await rig.produce(id="../escape", body="{}")
    await rig.produce(id="newer", body="{}", version=2)
    await rig.produce(id="hollow", body_in_store=True)
    await rig.forwarder()
    await rig.settled(dead_letters=4)

    assert rig.model.requests == []
    assert "version" in (await rig.tasks.result("newer")).error.message
    assert "not in the result store" in (await rig.tasks.result("hollow")).error.message
    names = sorted(letter.id.partition("-")[0] for letter in await rig.tasks.dead_letters())
    assert names == ["hollow", "malformed", "malformed", "newer"]


async def test_a_lost_acknowledgement_does_not_run_the_task_again(rig, monkeypatch):
    acknowledge, lost = stream.RedisStream.acknowledge, []

    async def lose_the_first(stream, delivery):
        if lost:
            return await acknowledge(stream, delivery)
        lost.append(delivery)
        await stream.give_back(delivery)
        raise UnavailableError("Redis is down.")

    monkeypatch.setattr(stream.RedisStream, "acknowledge", lose_the_first)
    task_id = await rig.tasks.submit(HELLO)
    await rig.forwarder()
    await rig.settled()

    assert lost
    assert rig.model.task_ids == [task_id]


async def test_a_result_outlasts_an_outage_of_the_store(rig, monkeypatch):
    rig.model.gate.clear()
    task_id = await rig.tasks.submit(HELLO)
    await rig.forwarder()
    await until(lambda: rig.model.requests)
    refused = []

    async def down(*arguments):
        refused.append(arguments)
        raise UnavailableError("Redis is down.")

    with monkeypatch.context() as outage:
        outage.setattr(type(rig.store), "swap", down)
        rig.model.gate.set()
        await until(lambda: len(refused) >= 2)
        assert (await rig.queue.depth()).tasks == 1

    assert (await rig.finished(task_id)).body == HELLO
    assert rig.model.task_ids == [task_id]


async def test_a_long_task_keeps_its_lease(rig, monkeypatch):
    renew, renewals = stream.RedisStream.renew, []

    async def counted(stream, delivery):
        await renew(stream, delivery)
        renewals.append(delivery)

    monkeypatch.setattr(stream.RedisStream, "renew", counted)
    monkeypatch.setattr(stream, "LEASE_SECONDS", 1)
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.05)
    rig.model.gate.clear()
    await rig.forwarder(concurrency=2)
    task_id = await rig.tasks.submit(HELLO)

    await until(lambda: len(renewals) >= 30)
    rig.model.gate.set()

    assert (await rig.finished(task_id)).attempts == 1
    assert rig.model.task_ids == [task_id]


@pytest.mark.full
@on_both
async def test_a_dead_letter_outlives_its_result_and_is_redriven_with_fresh_attempts(rig):
    rig.model.script = [400, 400]
    pod = await rig.forwarder(result_ttl=1)
    large, other = await rig.tasks.submit(FORM), await rig.tasks.submit(HELLO)
    await rig.settled(dead_letters=2)
    await pod.stop()

    async def expired():
        return (await rig.tasks.result(large)).state == "unknown"

    await until(expired)
    await rig.store.sweep()

    assert await rig.tasks.redrive([large, "never-was"]) == [large]
    task = await rig.tasks.result(large)
    assert (task.state, task.attempts) == ("pending", 0)
    assert [letter.id for letter in await rig.tasks.dead_letters()] == [other]

    await rig.forwarder()
    task = await rig.finished(large)
    assert (task.state, task.attempts, task.body) == ("succeeded", 1, FORM)


async def test_redriving_tasks_that_fail_again_comes_to_an_end(rig):
    rig.model.script = [400] * 50
    await rig.forwarder(concurrency=4)
    task_ids = [await rig.tasks.submit(HELLO) for _ in range(25)]
    await rig.settled(dead_letters=25)
    assert len(await rig.tasks.dead_letters(limit=12)) == 12

    assert sorted(await rig.tasks.redrive()) == sorted(task_ids)

    await until(lambda: len(rig.model.requests) == 50)
    await rig.settled(dead_letters=25)


async def test_a_message_too_big_for_its_dead_letter_is_kept_in_the_store(rig):
    body = Body(b'"' * (rig.queue.tasks.max_message_bytes // 3), "text/plain")
    rig.model.script = [400]
    await rig.forwarder()
    task_id = await rig.tasks.submit(body)
    await rig.settled(dead_letters=1)
    assert await rig.store.get("letters", task_id)

    await rig.tasks.redrive()

    assert (await rig.finished(task_id)).body == body
    await rig.settled()
    assert await rig.store.get("letters", task_id) is None


async def test_what_the_queues_own_limit_moved_can_be_listed_and_redriven(rig):
    await rig.queue.dead_letters.send(b'{"version": 1, "id": "bare", "body": "{}"}')

    (letter,) = await rig.tasks.dead_letters()
    assert (letter.id, letter.when) == ("bare", None)
    assert await rig.tasks.redrive() == ["bare"]

    await rig.forwarder()
    assert (await rig.finished("bare")).state == "succeeded"
