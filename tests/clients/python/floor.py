"""floor.py API OLD NEW: moves the Service `floor` between two pods, and prints the seconds that it took.

API is the unix socket of a `kubectl proxy`, because starting kubectl twice would add to the time.
"""

import contextlib
import http.client
import json
import os
import socket
import sys
import time

api, old, new = sys.argv[1:]
address = socket.gethostbyname("floor")


def label(pod: str, value: str | None) -> None:
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.settimeout(10)
    connection.sock.connect(api)
    path = f"/api/v1/namespaces/{os.environ['NAMESPACE']}/pods/{pod}"
    patch = json.dumps({"metadata": {"labels": {"floor": value}}})
    connection.request("PATCH", path, patch, {"Content-Type": "application/merge-patch+json"})
    if (status := connection.getresponse().status) != 200:
        sys.exit(f"labelling {pod} gave HTTP status {status}")


def reaches(pod: str) -> bool:
    # The timeout is short, so that a dropped packet does not count as Kubernetes' time.
    with contextlib.suppress(OSError), socket.create_connection((address, 6379), timeout=0.02) as connection:
        connection.settimeout(1)
        return connection.recv(100).decode().strip() == pod
    return False


start = time.monotonic()
label(old, None)
label(new, "primary")
while not reaches(new):
    if time.monotonic() - start > 60:
        sys.exit(f"the Service did not reach {new} in 60 s")
    time.sleep(0.01)
print(f"{time.monotonic() - start:.3f}")
