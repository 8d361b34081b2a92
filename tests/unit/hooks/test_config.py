import copy
import json

import jsonschema
import pytest

from addon_operator.errors import InvalidInput, each_problem
from addon_operator.hooks.config.bindings import HookConfig, Kubernetes, Schedule
from addon_operator.hooks.config.crontab import Crontab
from addon_operator.hooks.config.parse import JSON_SCHEMA, parse_config

LABELS = {"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "tier", "operator": "In", "values": ["b", "a"]}]}
SHARED = {"group": "all", "includeSnapshotsFrom": ["nodes"]}
QUEUED = {"queue": "slow", "allowFailure": True, **SHARED}
ADMISSION = {
    "name": "pods.example.com",
    "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["*"], "scope": "*"}],
    "failurePolicy": "Ignore",
    "sideEffects": "NoneOnDryRun",
    "timeoutSeconds": 5,
    "matchConditions": [{"name": "always", "expression": "true"}],
    "labelSelector": LABELS,
    "namespace": {"labelSelector": LABELS},
    **SHARED,
}
EVERYTHING = {
    "configVersion": "v1",
    **dict.fromkeys(("onStartup", "beforeHelm", "afterHelm", "beforeDeleteHelm", "afterDeleteHelm"), 1),
    "settings": {"executionMinInterval": "1m30s", "executionBurst": 2, "executionTimeout": "5s"},
    "schedule": [{"name": "tick", "crontab": "@hourly", **QUEUED}],
    "kubernetes": [
        {
            "name": "pods",
            "kind": "po",
            "apiVersion": "v1",
            "executeHookOnEvent": ["Added"],
            "watchEvent": ["Deleted"],
            "executeHookOnSynchronization": False,
            "waitForSynchronization": False,
            "keepFullObjectsInMemory": False,
            "nameSelector": {"matchNames": ["a", "b", "a"]},
            "labelSelector": LABELS,
            "fieldSelector": {"matchExpressions": [{"field": "spec.nodeName", "operator": "NotEquals", "value": ""}]},
            "namespace": {"nameSelector": {"matchNames": ["ignored"]}, "labelSelector": LABELS},
            "jqFilter": ".spec",
            "resynchronizationPeriod": "1h",
            **QUEUED,
        },
        {"name": "nodes", "kind": "Node"},
    ],
    "kubernetesValidating": [ADMISSION],
    "kubernetesMutating": [ADMISSION],
    "kubernetesCustomResourceConversion": [
        {"name": "up", "crdName": "a.example.com", "conversions": [{"fromVersion": "v1", "toVersion": "v2"}], **SHARED}
    ],
}


def parse(config, is_global=False):
    output = config.encode() if isinstance(config, str) else json.dumps(config).encode()
    return parse_config(output, "hooks/h.sh", is_global=is_global)


def v1(**keys):
    return {"configVersion": "v1", **keys}


def watch(**fields):
    return v1(kubernetes=[{"kind": "Pod", **fields}])


def problems(config, **options):
    with pytest.raises(InvalidInput) as raised:
        parse(config, **options)
    assert all(problem.source == "hooks/h.sh" and not problem.line for problem in each_problem(raised.value))
    return [problem.problem for problem in each_problem(raised.value)]


def test_defaults():
    assert parse("configVersion: v1\nschedule: [{crontab: '@daily'}]\nkubernetes: [{kind: Pod}]") == HookConfig(
        schedules=(Schedule(name="schedule", crontab=Crontab("@daily"), queue="main"),),
        kubernetes=(Kubernetes(name="kubernetes", kind="Pod", events=frozenset({"Added", "Modified", "Deleted"})),),
    )


def test_every_field():
    config = parse(EVERYTHING)
    assert (config.min_interval, config.burst, config.timeout, len(config.orders)) == (90, 2, 5, 5)
    assert config.kubernetes[0] == Kubernetes(
        name="pods",
        queue="slow",
        allow_failure=True,
        group="all",
        snapshots=("nodes", "pods"),
        kind="po",
        api_version="v1",
        events=frozenset({"Added"}),
        on_synchronization=False,
        wait_for_synchronization=False,
        keep_objects=False,
        names=("a", "b"),
        label_selector="app=web,tier in (a,b)",
        field_selector="spec.nodeName!=",
        namespace_selector="app=web,tier in (a,b)",
        jq_filter=".spec",
    )
    others = (*config.schedules, *config.admissions, *config.conversions)
    assert [binding.snapshots for binding in others] == [("nodes", "pods")] * 4
    assert [binding.type for binding in config.admissions] == ["Validating", "Mutating"]
    assert config.admissions[0].webhook["namespaceSelector"] == LABELS
    assert config.conversions[0].conversions == (("v1", "v2"),)


def test_webhook_defaults():
    (binding,) = parse(v1(kubernetesMutating=[{"name": "short"}])).admissions
    expected = {"failurePolicy": "Fail", "sideEffects": "None", "timeoutSeconds": 10, "objectSelector": {}}
    assert expected.items() <= binding.webhook.items()


def test_json_indented_with_tabs_and_yaml_with_crlf():
    assert parse('{\n\t"configVersion": "v1",\n\t"onStartup": -1\n}').orders == {"onStartup": -1}
    assert parse("\ufeffconfigVersion: v1\r\nafterAll: 0\r\n", is_global=True).orders == {"afterAll": 0}


def test_events_and_waiting():
    assert parse(watch(watchEvent=["Deleted"])).kubernetes[0].events == {"Deleted"}
    assert parse(watch(watchEvent=["Deleted"], executeHookOnEvent=[])).kubernetes[0].events == frozenset()
    assert parse(watch(waitForSynchronization=False)).kubernetes[0].wait_for_synchronization


def test_selector_text():
    expressions = [
        {"key": "example.com/a", "operator": "Exists"},
        {"key": "b", "operator": "DoesNotExist"},
        {"key": "c", "operator": "NotIn", "values": ["x"]},
    ]
    fields = [{"field": "reason", "operator": "==", "value": "a=b,c\\"}]
    config = watch(labelSelector={"matchExpressions": expressions}, fieldSelector={"matchExpressions": fields})
    (binding,) = parse(config).kubernetes
    assert binding.label_selector == "!b,c notin (x),example.com/a"
    assert binding.field_selector == r"reason=a\=b\,c\\"


def test_timeout_may_stand_alone_and_burst_zero_means_one():
    alone = parse(v1(settings={"executionTimeout": "2s"}))
    assert (alone.timeout, alone.min_interval) == (2, None)
    assert parse(v1(settings={"executionMinInterval": "1s", "executionBurst": 0})).burst == 1


def test_v0():
    item = {"kind": "Pod", "objectName": "a", "selector": {"matchLabels": {"a": "b"}}, "unknown": 1}
    named = item | {"event": ["add", "delete"], "namespaceSelector": {"matchNames": ["x"]}, "queue": "no"}
    anywhere = item | {"namespaceSelector": {"matchNames": ["x"], "any": True}}
    config = parse({"beforeHelm": 3, "schedule": [{"crontab": "@daily"}], "onKubernetesEvent": [named, anywhere]})
    assert (config.version, config.orders, config.schedules[0].name) == (0, {"beforeHelm": 3}, "schedule")
    assert config.kubernetes[0] == Kubernetes(
        name="onKubernetesEvent",
        kind="Pod",
        events=frozenset({"Added", "Deleted"}),
        on_synchronization=False,
        names=("a",),
        label_selector="a=b",
        namespaces=("x",),
    )
    assert (config.kubernetes[1].events, config.kubernetes[1].namespaces) == (frozenset(), ())


def expression(**fields):
    return watch(labelSelector={"matchExpressions": [{"key": "a", **fields}]})


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ("", "printed no configuration"),
        ("starting up", 'must print a YAML or JSON map, not "starting up"'),
        ("onStartup: 1\nonStartup: 2", "line 2 of the --config output"),
        ({"configVersion": "v2", "onStartup": 1}, 'configVersion: must be v1, not "v2"'),
        (v1(), "no binding"),
        (v1(onStartUp=1), "onStartUp: unknown key; did you mean 'onStartup'?"),
        (v1(onStartup=True), "onStartup: must be an integer, not true"),
        (v1(beforeHelm=-1), "beforeHelm: must be an integer, 0 or more, not -1"),
        (v1(beforeAll=1), "beforeAll: is for global hooks only"),
        (v1(kubernetes=[]), "kubernetes: cannot be an empty list"),
        (v1(onKubernetesEvent=[]), "is called kubernetes"),
        (v1(schedule=[{"crontab": "0 0 * * 7"}]), 'schedule[0].crontab: "0 0 * * 7" is invalid: weekday'),
        (v1(settings={"executionBurst": 1}), "must be given together"),
        (v1(settings={"executionTimeout": 5}), "settings.executionTimeout: must be a duration"),
        (v1(settings={"executionTimeout": "0s"}), "longer than 0s"),
        (v1(kubernetesValidating=[{"name": "example.com"}]), "three or more parts"),
        (v1(kubernetesValidating=[{"name": "a.b.c"}] * 2), 'kubernetesValidating[1].name: "a.b.c" is used twice'),
        (v1(kubernetesMutating=[{"name": "a", "timeoutSeconds": 31}]), "from 1 to 30"),
        (watch(jqfilter="."), "kubernetes[0].jqfilter: unknown key; did you mean 'jqFilter'?"),
        (watch(apiVersion="a/b/c"), "kubernetes[0].apiVersion: must be"),
        (watch(executeHookOnEvent=["added"]), "executeHookOnEvent[0]: must be one of Added, Modified, Deleted"),
        (watch(includeSnapshotsFrom=["kubernets"]), "named \"kubernets\"; did you mean 'kubernetes'?"),
        (
            v1(kubernetes=[{"kind": "a"}, {"kind": "b", "includeSnapshotsFrom": ["kubernetes"]}]),
            "2 kubernetes bindings",
        ),
        (watch(labelSelector={}), "labelSelector: needs matchLabels or matchExpressions"),
        (watch(labelSelector={"matchLabels": {"a": True}}), "matchLabels.a: must be a string, not true"),
        (watch(labelSelector={"matchLabels": {"a": "b,c=d"}}), "is not a label value"),
        (watch(labelSelector={"matchLabels": {"a b": "c"}}), "is not a label key"),
        (expression(operator="In"), "In needs at least one value"),
        (expression(operator="Exists", values=["b"]), "Exists takes no values"),
        (
            watch(
                nameSelector={"matchNames": ["a"]},
                fieldSelector={"matchExpressions": [{"field": "metadata.name", "operator": "=", "value": "a"}]},
            ),
            "cannot be combined",
        ),
        ({"kubernetes": [{"kind": "Pod"}]}, "kubernetes: needs configVersion: v1"),
        ({"onKubernetesEvent": [{"kind": "Pod", "event": ["Added"]}]}, "must be one of add, update, delete"),
    ],
)
def test_a_mistake_names_its_field_and_cause(config, problem):
    (found,) = problems(config)
    assert problem in found


def test_all_problems_come_at_once():
    config = v1(afterHelm=1, schedule=[{}], kubernetes=[{"kind": 5, "extra": 1}])
    fields = {problem.split(":")[0] for problem in problems(config, is_global=True)}
    assert fields == {"afterHelm", "schedule[0].crontab", "kubernetes[0].kind", "kubernetes[0].extra"}


def places(value, path=()):
    yield path, value
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from places(child, (*path, key))


def changed(path, value):
    """EVERYTHING with one value replaced, or with ... removed."""
    config = parent = json.loads(json.dumps(EVERYTHING))
    for key in path[:-1]:
        parent = parent[key]
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = copy.copy(value)
    return config


def test_editor_schema_and_parser_agree():
    jsonschema.Draft7Validator.check_schema(JSON_SCHEMA)
    validator = jsonschema.Draft7Validator(JSON_SCHEMA)
    assert validator.is_valid(EVERYTHING)
    beyond_the_schema = ("no kubernetes binding is named", "needs at least one value", "is not a label")
    for path, value in list(places(EVERYTHING))[1:]:
        extended = [value | {"unknown": 1}] if isinstance(value, dict) else []
        for replacement in (..., None, type(value)(), -1, *extended):
            config = changed(path, replacement)
            try:
                parse(config)
            except InvalidInput as error:
                if path != ("configVersion",) and not any(text in str(error) for text in beyond_the_schema):
                    assert not validator.is_valid(config), error
            else:
                assert validator.is_valid(config), (path, replacement)


def test_the_sample_uses_every_key_of_the_schema():
    in_schema = {key for path, value in places(JSON_SCHEMA) if path[-1:] == ("properties",) for key in value}
    assert in_schema - {path[-1] for path, _ in places(EVERYTHING) if path} == {"beforeAll", "afterAll"}
