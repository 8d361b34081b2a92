"""Requests that pass through the hooks of the module `widgets`."""

import json


def submit(namespace, spec, *flags, version="v1"):
    widget = {"apiVersion": f"example.com/{version}", "kind": "Widget", "metadata": {"name": "trial"}, "spec": spec}
    return namespace.attempt("create", "-f", "-", "-o", "json", *flags, stdin=json.dumps(widget))


def admitted_by(namespace):
    """The pod that the API server reaches through the Service, if any."""
    done = submit(namespace, {"count": 1}, "--dry-run=server")
    return json.loads(done.stdout)["spec"].get("admittedBy") if done.returncode == 0 else None
