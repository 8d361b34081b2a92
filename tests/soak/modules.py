"""The modules of the soak, and what their user wants of each."""

import json
import shutil
from dataclasses import dataclass, field

from tests.harness import patch_from_context
from tests.harness.objects import custom, deployment, having, stateful_set
from tests.harness.tree import add, crd, patch_values

COUNT = 12
GROUPS = ["one.example.com", "two.example.com"]  # of the CRDs

# What holds or owns data, by the number of the module that has it at first.
_DATA = {
    1: ["claim-a", "claim-b", "space-a", "set-a"],
    4: ["claim-c", "space-b", GROUPS[0]],
    7: ["claim-d", GROUPS[1], "machine-a", "web-a"],
    9: ["claim-e", "claim-f", "set-b"],
    10: ["machine-b", "web-b"],
}

# The parts come and go with the values, so an interrupted release can leave one behind. `broken` fails an upgrade
# halfway, as its namespace is absent. The ConfigMaps stay in one namespace, and the claims follow the release.
_TEMPLATE = """\
{{- $name := .Release.Name }}
{{- $own := index .Values $name }}
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ $name }}", namespace: HOME}
data:
  values: {{ dict $name $own "global" (dict "serial" .Values.global.serial "token" .Values.global.token)
    | toJson | quote }}
---
apiVersion: v1
kind: Secret
metadata: {name: "{{ $name }}-login", namespace: HOME, labels: {soak: login}}
stringData: {password: {{ randAlphaNum 20 | quote }}}
{{- range $own.parts }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ $name }}-{{ . }}", namespace: HOME}}
{{- end }}
{{- if $own.broken }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ $name }}-homeless", namespace: absent}}
{{- end }}
{{- range $own.data }}
{{- if hasPrefix "claim-" . }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: "{{ . }}"}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
{{- else if hasPrefix "space-" . }}
---
{apiVersion: v1, kind: Namespace, metadata: {name: "{{ . }}"}}
{{- else if hasPrefix "set-" . }}
---
STATEFUL_SET
{{- else if hasPrefix "machine-" . }}
---
MACHINE
{{- else if hasPrefix "web-" . }}
---
DEPLOYMENT
{{- else }}
---
CRD
{{- end }}
{{- end }}
"""
for word, item in {
    "CRD": crd("{{ . }}", "v1"),
    "STATEFUL_SET": stateful_set("{{ . }}", "Delete", "{{ . }}"),
    "MACHINE": custom("Machine", "{{ . }}"),
    "DEPLOYMENT": having(deployment(), name="{{ . }}"),
}.items():
    _TEMPLATE = _TEMPLATE.replace(word, json.dumps(item))

_GENERATE = """\
[[ $(<"$CONFIG_VALUES_PATH") == *'"password"'* ]] ||
  printf '[{"op": "add", "path": "/%s/password", "value": "pw-%s"}]' NAME "$RANDOM$RANDOM$RANDOM" \\
    >"$CONFIG_VALUES_JSON_PATCH_PATH"
"""

_FOLLOW_WANTED = """\
if [[ $(<"$VALUES_PATH") =~ \\"wanted\\":\\ *false ]]; then echo false; else echo true; fi >"$MODULE_ENABLED_RESULT"
"""


@dataclass
class Module:
    number: int
    name: str
    namespace: str | None = None
    enabled: bool = True
    settings: dict = field(
        default_factory=lambda: {"serial": 0, "parts": ["a"], "broken": False, "wanted": True, "data": []}
    )
    objects: dict = field(default_factory=dict)  # that its hook watches: name to content
    crds: list = field(default_factory=list)  # the groups in its crds/

    @property
    def watches(self):
        return self.number % 3 == 0

    @property
    def scripted(self):
        return self.number % 5 == 2

    @property
    def scheduled(self):
        return self.number in (4, 5)

    @property
    def from_git(self):
        return self.number in (5, 6, 10, 11)

    @property
    def runs(self):
        return self.enabled and self.settings["wanted"]


def initial():
    modules = [Module(number, f"m{number:02}") for number in range(COUNT)]
    for number, data in _DATA.items():
        modules[number].settings["data"] = list(data)
    return modules


def set_token(tree, section, token):
    """What the scheduled hooks of `global`, or of the `modules`, find from now on."""
    tree.write("next-token", token).rename(tree.root / f"token-{section}")


def _token_hooks(tree, folder, key, section):
    """A start does not wait for a schedule, so only the saved value keeps the one of onStartup from the release."""
    tree.hook(folder, "no-token", patch_values(add(f"/{key}/token", "none")), onStartup=1)
    patch, file = json.dumps([add(f"/{key}/token", "%s")]), tree.root / f"token-{section}"
    body = f"""printf '{patch}' "$(<'{file}')" >"$VALUES_JSON_PATCH_PATH"\n"""
    tree.hook(folder, "token", body, schedule=[{"crontab": "*/10 * * * * *"}])


def write(op, repo, modules):
    """All files anew, as in a new image and a new commit. Only the ConfigMap enables a module."""
    tree = op.tree
    shutil.rmtree(tree.modules)
    for folder in repo.tree.modules.glob("*/"):
        shutil.rmtree(folder)
    tree.common()
    tree.hook(None, "around", beforeAll=1, afterAll=1)
    _token_hooks(tree, None, "global", "global")
    for module in modules:
        name, number = module.name, module.number
        template = _TEMPLATE.replace("HOME", op.namespace)
        folder = tree.module(f"{number // 4 + 1}0-{name}", enabled=None, template=template)
        tree.hook(folder, "password", _GENERATE.replace("NAME", name), beforeHelm=1, afterDeleteHelm=1)
        if number % 2:  # so that its password goes to the Secret
            properties = {"password": {"type": "string", "x-sensitive": True}}
            schema = {"type": "object", "additionalProperties": True, "properties": properties}
            tree.write(folder / "openapi/config-values.yaml", schema)
        definition = {"namespace": module.namespace} if module.namespace else {}
        if definition := definition | ({"release": {"rollback": True}} if number % 4 == 1 else {}):
            tree.write(folder / "module.yaml", definition)
        for group in module.crds:
            tree.write(folder / f"crds/{group}.yaml", crd(group, "v1"))
        if module.scheduled:
            _token_hooks(tree, folder, name, "modules")
        if module.scripted:
            tree.enabled_script(folder, _FOLLOW_WANTED)
        if module.watches:
            place = {"queue": f"{name}-events"} if number % 2 else {}
            binding = op.watch(f"w{number}", jqFilter="{(.metadata.name): .data.content}", group="all", **place)
            seen = patch_from_context(f"/{name}/seen", f"[.snapshots.w{number}[].filterResult] | add // {{}}")
            tree.hook(folder, "watch", seen, kubernetes=[binding])
        if module.from_git:
            folder.rename(repo.tree.modules / folder.name)
    repo.commit()
