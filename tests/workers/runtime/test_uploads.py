"""Bodies that stall, crawl, or are too big."""

import http.client
import json
import re
import select
import socket
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import requests

MIB = 2**20
LENGTH = "def predict(body: bytes): return len(body)"
GATED = """
    import os, time

    def wait_for(file):
        while not os.path.exists(file):
            time.sleep(0.01)

    wait_for("weights")

    def predict(body: bytes):
        wait_for("answer")
"""


def answer_on(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, json.loads(response.read())


def statuses_for(pod, body):
    """From clients that send the whole body before they read. urllib also asks to close."""
    url = str(pod.http.base_url)
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body, timeout=30)
    with refusal.value, requests.Session() as session:
        session.trust_env = False
        others = session.post(url, data=body, timeout=30), pod.http.post("/", content=body)
        return {refusal.value.status, *(each.status_code for each in others)}


def peak_memory(pod):
    status = Path(f"/proc/{pod.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


def test_clients_that_stall_hold_no_slot(start):
    pod = start(LENGTH).ready()
    stalled = [pod.begin(b"a", length=60 * MIB) for _ in range(40)]
    assert (pod.metric("requests_in_flight"), pod.http.post("/", content=b"abc").json()) == (0, 3)
    assert pod.http.post("/", content=bytes(MIB)).json() == MIB
    for client in stalled:
        client.close()
    pod.until(lambda: pod.counted(499) == 40)


@pytest.mark.full
def test_a_body_that_stalls_or_crawls_times_out_and_a_steady_one_does_not(start_either):
    pod = start_either(LENGTH, SERVESMITH_BODY_TIMEOUT_SECONDS="2").ready()
    steady, stalled, crawling = (pod.begin(b"", length=MIB) for _ in range(3))
    stalled.sendall(bytes(MIB - 1))
    for sent in range(1024, 200 * 1024, 1024):  # noqa: B007
        steady.sendall(bytes(1024))
        if len(answered := select.select([stalled, crawling], [], [], 0)[0]) == 2:
            break
        if crawling not in answered:
            crawling.sendall(b"a")
        time.sleep(0.1)
    for client in (stalled, crawling):
        status, body = answer_on(client)
        assert (status, body["error"]["type"]) == (408, "RequestTimeout")
    assert stalled.recv(1) == b""
    steady.sendall(bytes(MIB - sent))
    assert (answer_on(steady), pod.counted(408)) == ((200, MIB), 2)


def test_a_body_over_the_limit_is_refused_however_it_is_sent(start_either):
    pod = start_either(LENGTH, SERVESMITH_MAX_BODY_BYTES="1000").ready()
    assert pod.http.post("/", content=bytes(1000)).json() == 1000
    assert pod.http.post("/", content=iter([bytes(500)] * 2)).json() == 1000
    assert statuses_for(pod, bytes(1001)) == statuses_for(pod, bytes(20 * MIB)) == {413}
    for pieces in ([bytes(1001)], [bytes(600)] * 2, [bytes(MIB)] * 20):
        assert pod.http.post("/", content=iter(pieces)).status_code == 413

    asking = pod.begin(b"", length=1001, headers="Expect: 100-continue\r\n")
    assert asking.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 413"
    assert answer_on(asking)[1]["error"]["message"] == (
        "The body is larger than the limit of 1000 bytes. "
        "Send less, or raise runtime_env.max_body_size."
    )
    assert pod.counted(413) == 10


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="Reads memory from /proc.")
@pytest.mark.full
def test_a_huge_body_is_not_kept_and_a_big_one_is_kept_once(start):
    pod = start(LENGTH).ready()
    before, piece = peak_memory(pod), bytes(MIB)
    huge = pod.http.post(
        "/", content=iter([piece] * 300), headers={"Content-Length": f"{300 * MIB}"}
    )
    assert (huge.status_code, peak_memory(pod) - before < 16 * MIB) == (413, True)
    for _ in range(3):
        assert pod.http.post("/", content=iter([piece] * 64)).json() == 64 * MIB
    assert peak_memory(pod) - before < 110 * MIB


def has_arrived(client):
    """Whether the server has read all that was sent, by the kernel's queues at both ends."""
    port = f":{client.getsockname()[1]:04X}"
    tables = (table.read_text().splitlines()[1:] for table in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table)
    for _, near, far, _, queues, *_ in rows:
        unsent, unread = (int(size, 16) for size in queues.split(":"))
        if (near.endswith(port) and unsent) or (far.endswith(port) and unread):
            return False
    return True


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="Reads sockets' queues from /proc.")
def test_unfinished_uploads_share_a_bound_that_spares_small_requests(start):
    pod = start(LENGTH, SERVESMITH_MAX_BODY_BYTES=str(16 * MIB)).ready()
    clients = [pod.begin(bytes(16 * MIB - 1), length=16 * MIB) for _ in range(5)]
    [refused] = select.select(clients, [], [], 10)[0]
    status, body = answer_on(refused)
    assert (status, body["error"]["type"]) == (429, "TooManyRequests")
    pod.until(lambda: all(map(has_arrived, clients)) and pod.health() == 200)
    assert pod.http.post("/", content=iter([b"a"] * 100)).json() == 100
    for client in set(clients) - {refused}:
        client.sendall(b"a")
        assert answer_on(client) == (200, 16 * MIB)
    assert pod.http.post("/", content=bytes(16 * MIB)).json() == 16 * MIB


def test_a_loading_or_full_pod_refuses_before_the_body_and_resets_nobody(start_either):
    pod = start_either(GATED, SERVESMITH_MAX_CONCURRENCY="1")
    pod.until(lambda: pod.health() == 503)
    loading = {"type": "Loading", "message": "The model is loading. Try again shortly."}
    assert answer_on(pod.begin(b"", length=MIB)) == (503, {"error": loading})
    assert statuses_for(pod, bytes(20 * MIB)) == {503}

    (pod.folder / "weights").touch()
    overtaken = pod.ready().begin(b"a", length=2)
    running = pod.begin(b"a")
    pod.until(lambda: pod.metric("requests_in_flight") == 1)
    message = "The limit of 1 requests in flight is reached. Try again shortly."
    busy = (429, {"error": {"type": "TooManyRequests", "message": message}})
    assert answer_on(pod.begin(b"", length=MIB)) == busy
    assert statuses_for(pod, bytes(20 * MIB)) == {429}
    overtaken.sendall(b"b")
    assert answer_on(overtaken) == busy
    (pod.folder / "answer").touch()
    assert answer_on(running) == (200, None)
