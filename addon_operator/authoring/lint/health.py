"""Compiles a module's `healthCheckExprs`."""

from addon_operator.authoring.lint.findings import Finding, findings_of
from addon_operator.modules.catalog import Module


def lint_health_checks(module: Module) -> list[Finding]:
    checks, problems = module.definition.health_checks, []
    for index, check in enumerate(checks):
        from addon_operator.values.schema.cel import compiled

        path = ("release", "healthCheckExprs", index)
        if any(earlier[:2] == check[:2] for earlier in checks[:index]):
            problems.append(
                module.definition_problem(path, f"it has no effect, as an earlier item is for {check.kind}")
            )
        for key, expression in check.expressions.items():
            try:
                compiled(expression)
            except ValueError as error:
                problems.append(module.definition_problem((*path, key), str(error)))
    return [finding for problem in problems for finding in findings_of(problem, module.path)]
