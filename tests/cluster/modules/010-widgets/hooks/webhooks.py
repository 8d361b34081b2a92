#!/usr/bin/env python3
"""A webhook of each kind. The mutating one tells which pod has answered."""

from os import environ

from addon_operator.sdk import Context, Deny, Hook

hook = Hook()
WIDGETS = [{"apiGroups": ["example.com"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE"]}]


@hook.validating("count.example.com", rules=WIDGETS)
def check(context: Context) -> None:
    if context.object["spec"]["count"] < 0:
        raise Deny("a count cannot be negative")


@hook.mutating("sign.example.com", rules=WIDGETS)
def sign(context: Context) -> None:
    context.object["spec"]["admittedBy"] = environ["ADDON_OPERATOR_POD"]


@hook.conversion("up", crd="widgets.example.com", from_version="v1", to_version="v2")
def up(context: Context) -> None:
    context.object["spec"]["replicas"] = context.object["spec"].pop("count")


@hook.conversion("down", crd="widgets.example.com", from_version="v2", to_version="v1")
def down(context: Context) -> None:
    context.object["spec"]["count"] = context.object["spec"].pop("replicas")


hook.run()
