"""A module's own `healthCheckExprs`, which come before the general rules of health."""

import asyncio
from collections.abc import Sequence

from addon_operator.documents.jsonio import Json
from addon_operator.kube.health import Health, Kind, State, before_its_status, health_of, kind_of
from addon_operator.modules.definition import HealthCheck


def check_for(kind: Kind, checks: Sequence[HealthCheck]) -> HealthCheck | None:
    return next((check for check in checks if (check.group, check.kind) == kind), None)


async def health_under(checks: Sequence[HealthCheck], object: Json) -> Health:
    check = check_for(kind_of(object), checks)
    return await asyncio.to_thread(checked, check, object) if check else health_of(object)


def checked(check: HealthCheck, object: Json) -> Health:
    from addon_operator.values.schema.cel import is_true_of

    if early := before_its_status(object):
        return early
    states = {"inProgress": State.PROGRESSING, "failed": State.DEGRADED, "current": State.HEALTHY}
    for key, state in states.items():
        try:
            if (expression := check.expressions.get(key)) and is_true_of(expression, object):
                return Health(state, "" if state is State.HEALTHY else f"`{expression}` is true")
        except ValueError as error:
            return Health(State.UNKNOWN, f"{key} in healthCheckExprs: {error}")
    return Health(State.PROGRESSING, f"`{check.expressions['current']}` is false")
