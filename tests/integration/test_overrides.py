"""`--set`, with helm as the reference."""

import base64
import json
import subprocess

from addon_operator.documents.jsonio import same
from addon_operator.values.overrides import parse_set
from tests.unit.values.test_overrides import (
    BASE,
)

EXPRESSIONS = [
    "t.a=true,t.b=FALSE,t.c=0,t.d=-5,t.e=+5,t.f=007,t.g=1.5,t.h=1e3,t.i=y,t.j=,t.k=-05,t.l=99999999999999999999",
    r"text.a=x=y,text.b=a\,b,text.c\.d=e\\f,text.e=é [x] {y},text.f= 1,text.g=\{a},",
    r"lists.a={x,1,true,null},lists.b={},lists.c={a\,b,c\}},lists.d={a,}",
    "index[2]=c,index[0]=a,nested[1][1]=x,maps[0].a.b=1,maps[0].c={x},maps[1].d[0]=2",
    "kept.b=2,kept.list[1]=x,kept.list[2].c=4,kept.list[0].z=1",
    "twice=1,twice=2",
    "end=",
]


def test_agrees_with_helm(tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: probe, version: 1.0.0}")
    (tmp_path / "templates" / "out.yaml").write_text("values: {{ toJson .Values | b64enc }}")
    command = ["helm", "template", tmp_path, "--values=-", *(f"--set={each}" for each in EXPRESSIONS)]
    output = subprocess.run(command, input=json.dumps(BASE), capture_output=True, text=True, check=True).stdout
    expected = json.loads(base64.b64decode(output.split()[-1]))
    result = parse_set(EXPRESSIONS, BASE)
    assert result == expected and same(result, expected)
    assert BASE == {"kept": {"a": 1, "list": [1, 2, {"b": 3}]}}
