"""Reads what a running operator tells of itself: its log, its metrics, its status and its routes."""

import http.client
import json
import socket
from contextlib import closing
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families


class Reply(NamedTuple):
    status: int
    text: str
    type: str


def records(op, **fields):
    """The JSON log records with these fields."""
    return [record for record in op.records() if fields.items() <= record.items()]


def samples(op, route="/metrics"):
    # The parser would rename the counters that lack _total.
    lines = [line for line in op.http(route).splitlines() if not line.startswith("#")]
    return [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]


def metric(op, name, route="/metrics", **labels):
    """The sum of the series with these labels, or None if there is none."""
    name = f"addon_operator_{name}" if route == "/metrics" else name
    found = [s.value for s in samples(op, route) if s.name == name and labels.items() <= s.labels.items()]
    return sum(found) if found else None


def fetch(port, path, method="GET"):
    return _exchange(http.client.HTTPConnection("127.0.0.1", port, timeout=30), method, path)


def debug(op, path, method="GET"):
    """A debug route, at a fraction of the cost of the command that prints it."""
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(30)
        connection.sock.connect(op.env["DEBUG_UNIX_SOCKET"])
        return _exchange(connection, method, path)


def _exchange(connection, method, path):
    with closing(connection):
        connection.request(method, path)
        reply = connection.getresponse()
        return Reply(reply.status, reply.read().decode(), reply.headers.get_content_type())


def dumped(op, path):
    reply = debug(op, path)
    assert reply.status == 200, reply.text
    return json.loads(reply.text)


def statuses(op):
    """By module; {} until the operator answers."""
    try:
        return {module["name"]: module for module in dumped(op, "/status.json")["modules"]}
    except (FileNotFoundError, ConnectionRefusedError):
        return {}


def phases(op):
    return {name: module["phase"] for name, module in statuses(op).items()}


def is_idle(op):
    return dumped(op, "/queue/main.json")["tasksCount"] == 0
