"""Answers the API server's admission and conversion reviews by running hooks."""

import base64
from collections import defaultdict

from addon_operator import logs
from addon_operator.documents.jsonio import Json
from addon_operator.errors import InvalidInput, OperatorError, describe
from addon_operator.hooks.contexts import Context
from addon_operator.hooks.execution import ADMISSION_RESPONSE, CONVERSION_RESPONSE
from addon_operator.hooks.outputs.reviews import Rule, admission_answer, chain, converted_objects
from addon_operator.runtime.dispatch.hook_set import HookSet
from addon_operator.runtime.webhooks.routes import Check

log = logs.logger("webhooks")


def denial(code: int, message: str) -> dict[str, Json]:
    return {"allowed": False, "status": {"code": code, "message": logs.masked(message)}}


async def admit(check: Check, request: Json) -> dict[str, Json]:
    context = Context(check.binding, review={"review": {"request": request}})
    try:
        written = await check.hooks.review(check.hook, context, ADMISSION_RESPONSE)
    except OperatorError:
        # What the hook printed is in the log. Whoever sent the request may not be entitled to it.
        return denial(403, f"hook {check.hook.name} failed; the operator's log says why")
    try:
        answer = admission_answer(check.hook, check.binding, written)
    except InvalidInput as error:
        log.error("A webhook's answer is invalid", module=check.hook.module, hook=check.hook.name, error=str(error))
        return denial(500, str(error))
    response: dict[str, Json] = {"allowed": True} if answer.allowed else denial(403, answer.message)
    if answer.patch:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(answer.patch).decode()}
    return response | ({"warnings": [*map(logs.masked, answer.warnings)]} if answer.warnings else {})


async def convert(rules: dict[Rule, HookSet], request: Json) -> dict[str, Json]:
    """A listing may hold objects of several stored versions. Each kind takes its own way, and the order is kept."""
    objects, desired = list(request["objects"]), request["desiredAPIVersion"]
    by_version: dict[str, list[int]] = defaultdict(list)
    for index, object in enumerate(objects):
        by_version[object["apiVersion"]].append(index)
    try:
        for version, indexes in by_version.items():
            batch = [objects[index] for index in indexes]
            for rule in chain([*rules], version, desired):
                batch = await _convert_by(rules[rule], rule, request | {"objects": batch})
            for index, object in zip(indexes, batch, strict=True):
                objects[index] = object
    except OperatorError as error:
        log.error("A conversion failed", error=describe(error))
        return {"result": {"status": "Failed", "message": logs.masked(describe(error))}}
    return {"result": {"status": "Success"}, "convertedObjects": objects}


async def _convert_by(hooks: HookSet, rule: Rule, request: Json) -> list[Json]:
    try:
        written = await hooks.review(rule.hook, rule.context(request), CONVERSION_RESPONSE)
    except OperatorError:
        raise OperatorError(f"hook {rule.hook.name} failed; the operator's log says why") from None
    return converted_objects(rule.hook, written, len(request["objects"]))
