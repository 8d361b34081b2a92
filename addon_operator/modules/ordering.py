"""The order in which modules run: by weight, except that a module follows those that it requires."""

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from addon_operator.errors import suggestion
from addon_operator.modules.loading import Module


def in_running_order(modules: Sequence[Module]) -> tuple[Module, ...]:
    """Sort by order, then name. Only a dependent's order is raised. A cycle of requirements raises InvalidInput."""
    by_name = {module.name: module for module in modules}
    needs = {
        module.name: [requirement.name for requirement in module.definition.requires if requirement.name in by_name]
        for module in modules
    }
    try:
        required_first = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        problem = f"these requirements form a cycle: {' requires '.join(cycle)}"
        raise by_name[cycle[0]].definition_problem(("requirements", "modules", cycle[1]), problem) from None

    for name in required_first:
        module = by_name[name]
        if module.definition.requires:
            missing = [
                module.definition_problem(
                    ("requirements", "modules", required.name),
                    f"there is no such module{suggestion(required.name, by_name.keys() - {name})}",
                )
                for required in module.definition.requires
                if required.name not in by_name and not required.optional
            ]
            order = max([module.order, *(by_name[other].order + 1 for other in needs[name])])
            by_name[name] = replace(module, order=order, problems=(*module.problems, *missing))
    return tuple(sorted(by_name.values(), key=lambda module: (module.order, module.name)))
