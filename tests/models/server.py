"""An echo server that misbehaves as its environment, or a request's JSON body, tells it to."""

import contextlib
import http.server
import itertools
import json
import os
import random
import signal
import threading
import time

began = time.monotonic()
released = threading.Event()
requests = itertools.count(1)
calls = (log := os.environ.get("CALLS")) and os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def setting(name, default=0):
    return int(os.environ.get(name, default))


gpu = threading.Lock() if setting("ONE_AT_A_TIME") else contextlib.nullcontext()


def is_healthy():
    well, ill = setting("HEALTHY_FOR", 1), setting("UNHEALTHY_FOR")
    return (time.monotonic() - began) % (well + ill) < well


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path == "/release":
            released.set()
        if self.headers["Authorization"] != os.environ.get("WANTS_AUTHORIZATION"):
            return self.answer(401, b"", "text/plain")
        if self.path == os.environ.get("HANGS_UP_ON"):
            self.close_connection = True
            return None
        version = os.environ.get("VERSION", "").encode()
        return self.answer(200 if is_healthy() else 500, version, "text/plain")

    def do_POST(self):
        body, orders = self.rfile.read(int(self.headers["Content-Length"])), {}
        with contextlib.suppress(ValueError, TypeError):
            orders = {**json.loads(body)}
        print("working on", body[:40], flush=True)
        if calls:
            os.write(calls, body + b"\n")
        if orders.get("hold"):
            released.wait()
        with gpu:
            time.sleep(orders.get("work", 0) * setting("SLOWER_BY", 1))
        number = next(requests)
        if orders.get("hang") or number > setting("HANGS_AFTER", number):
            threading.Event().wait()
        if orders.get("kill"):
            os._exit(1)
        if orders.get("break_stream"):
            return self.break_stream()
        if orders.get("endless_stream"):
            self.break_stream()
            threading.Event().wait()
        status = 200 if released.is_set() else orders.get("status", setting("STATUS", 200))
        if (every := setting("FAILS_EVERY")) and number % every == 0:
            status = 500
        if (odds := setting("FAILS_ONE_IN")) and not random.randrange(odds):
            status = 500
        return self.answer(status, body, self.headers["Content-Type"])

    def answer(self, status, body, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def break_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"9\r\ndata: 1\n\n\r\n")
        self.close_connection = True

    def log_message(self, *_):
        pass


if seconds := setting("DIES_AFTER"):
    threading.Timer(seconds, os._exit, [1]).start()
stop = signal.SIG_IGN if setting("IGNORES_SIGTERM") else lambda *_: os._exit(0)
signal.signal(signal.SIGTERM, stop)
time.sleep(setting("LOADS_FOR"))
http.server.ThreadingHTTPServer.request_queue_size = 64
http.server.ThreadingHTTPServer(("", setting("PORT", 8080)), Handler).serve_forever()
