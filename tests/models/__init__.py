"""Badly behaved models. `server.py` brings its own HTTP server, and `code/` runs on our runtime."""

from pathlib import Path

SERVER = Path(__file__).parent / "server.py"
CODE = Path(__file__).parent / "code"

# For a spec's `env`, which the server reads as it starts.
DIES_LATE = {"DIES_AFTER": "4"}
LOADS_SLOWLY = {"LOADS_FOR": "12"}
FLAPS = {"HEALTHY_FOR": "3", "UNHEALTHY_FOR": "15"}
IGNORES_SIGTERM = {"IGNORES_SIGTERM": "1"}
FAILS_ONE_IN_TWENTY = {"FAILS_EVERY": "20"}
FAILS_ONE_IN_FIVE = {"FAILS_ONE_IN": "5"}
THREE_TIMES_SLOWER = {"SLOWER_BY": "3"}
ONLY_FAILS = {"STATUS": "500", "HEALTHY_FOR": "0", "UNHEALTHY_FOR": "1"}

# Request bodies, which the server and the code both obey.
HANG = {"hang": True}
KILL = {"kill": True}
BREAK_STREAM = {"break_stream": True}
