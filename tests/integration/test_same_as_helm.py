"""But for our labels, a release holds what plain `helm install` gives, however its YAML is spelt."""

import random
from functools import partial

from tests.harness import until

LINES = ["one", "two words", "  indented", "", "", "key: value", "# no comment", "- item", "*star", "é ü", "end  "]


def block(rng, style, indent, last=False):
    """The `last` of a document is never `+`, as versions of Helm disagree on it, and we give Helm 3's answer."""
    chomping = rng.choice(["", "-"] if last else ["", "-", "+"])
    lines = [*rng.choices(LINES, k=rng.randint(0, 5)), "last", *[""] * rng.randint(0, 2)]
    return f"{style}2{chomping}\n" + "".join(f"{indent}  {line}\n" if line else "\n" for line in lines)


def blocks(style, rng, name):
    notes = rng.choice(["", "    helm.sh/hook: post-install\n"])
    data = "".join(f"  {key}: {block(rng, style, '  ', last=key == 'a')}" for key in "cba")
    metadata = f"metadata:\n  name: {name}\n  annotations:\n{notes}    note: {block(rng, style, '    ')}"
    # Helm ends a hook's text without a newline.
    return f"apiVersion: v1\nkind: ConfigMap\n{metadata}data:\n{data}{'immutable: false' if notes else ''}\n"


def anchored_annotations(rng, name):
    shared = rng.choice(["{team: a}", "{team: a, tier: b}", "{}"])
    first, second = rng.sample(["labels", "annotations"], 2)
    alias, data = (rng.choice(["*shared", "{<<: *shared, own: x}"]) for _ in range(2))
    metadata = f"metadata:\n  name: {name}\n  {first}: &shared {shared}\n  {second}: {alias}\n"
    return f"apiVersion: v1\nkind: ConfigMap\n{metadata}data: {data}\n"


def list_with_anchors(rng, name):
    text = f"""\
apiVersion: v1
kind: List
items:
- &item
  apiVersion: v1
  kind: ConfigMap
  metadata: {{name: {name}, annotations: &notes {{team: a}}}}
  data: &data
    text: &text {block(rng, rng.choice("|>"), "    ")}"""
    for index in range(rng.randint(1, 3)):
        head = rng.choice(["<<: *item", "apiVersion: v1\n  kind: ConfigMap"])
        notes = rng.choice(["*notes", "{<<: *notes}", "{copy: *text}"])
        data = rng.choice(["*data", "*notes", "{<<: [*data, *notes]}"])
        text += f"- {head}\n  metadata: {{name: {name}-{index}, annotations: {notes}}}\n  data: {data}\n"
    return text


def at_install_only(rng, name):
    return "{{ if .Release.IsInstall }}\n" + blocks(">", rng, name) + "{{ end }}\n"


SPELLINGS = {
    "literal": partial(blocks, "|"),
    "folded": partial(blocks, ">"),
    "anchored": anchored_annotations,
    "lists": list_with_anchors,
    "once": at_install_only,
}


def config_maps(cluster, namespace):
    def own(entries):
        ours = ("meta.helm.sh/", "app.kubernetes.io/managed-by", "heritage")
        return {key: text for key, text in (entries or {}).items() if not key.startswith(ours)}

    found = cluster.get(f"/api/v1/namespaces/{namespace}/configmaps")["items"]
    return {
        item["metadata"]["name"]: [item.get("data"), *(own(item["metadata"].get(f)) for f in ("labels", "annotations"))]
        for item in found
        if item["metadata"]["name"].startswith("doc-")
    }


def test_generated_yaml_gives_the_objects_of_plain_helm(op, tree, cluster):
    rng, elsewhere = random.Random(1), cluster.namespace()
    for name, spelling in SPELLINGS.items():
        path = tree.module(name, template="")
        for file in range(8):
            documents = [spelling(rng, f"doc-{name}-{file}-{index}") for index in range(rng.randint(1, 3))]
            tree.write(path / f"templates/{file}.yaml", "---\n".join(documents))
        cluster.tool("helm", "install", name, path, "-n", elsewhere)
    op.start()
    plain = config_maps(cluster, elsewhere)
    assert len(plain) > 60
    assert config_maps(cluster, op.namespace) == plain


def test_an_upgrade_of_such_yaml_has_one_render_and_the_revisions_number(op, tree, cluster):
    template = """\
{{- $password := randAlphaNum 12 }}
apiVersion: v1
kind: ConfigMap
metadata: {name: doc-plain}
data: {password: "{{ $password }}"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: doc-awkward
  labels: &shared {revision: "{{ .Release.Revision }}", step: "{{ .Values.app.step }}"}
  annotations: *shared
data:
  text: >
    password:
      {{ $password }}
"""
    tree.module("app", {"step": 1}, template=template)
    op.start()
    op.configure(app={"step": 2})
    until(lambda: op.revisions("app") == [(1, "superseded"), (2, "deployed")], "it is upgraded")
    found, shared = config_maps(cluster, op.namespace), {"revision": "2", "step": "2"}
    assert found["doc-awkward"] == [{"text": f"password:\n  {found['doc-plain'][0]['password']}\n"}, shared, shared]
    assert "# Source: app/templates/main.yaml" in cluster.tool("helm", "get", "manifest", "app", "-n", op.namespace)
