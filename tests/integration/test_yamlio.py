"""YAML in and out, with helm as the reference."""

import json
import subprocess

import pytest
import yaml

from addon_operator.documents import jsonio, yamlio
from tests.unit.documents.test_yamlio import (
    SCALARS,
    TRICKY,
    WORDS,
)


@pytest.fixture
def read_by_helm(tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: probe, version: 1.0.0}")
    (tmp_path / "templates" / "out.yaml").write_text("values: {{ toJson .Values | b64enc }}")

    def read(data):
        command = ["helm", "template", tmp_path, "--values=-"]
        output = subprocess.run(command, input=data, capture_output=True, check=True).stdout
        return json.loads(yaml.safe_load(output.replace(b"values: ", b"!!binary ")))

    return read


def test_files_are_read_as_helm_reads_them(read_by_helm):
    lines = [f"- {text}\n" for text in SCALARS | WORDS]
    text = f"""list:\n{"".join(lines)}keys: {{80: a, 010: b, on: c, 1.50: d, 2024-01-01: e}}
one: &one {{a: 1, b: 1}}
two: &two {{b: 2, c: 2}}
after: {{<<: [*one, *two], a: 3}}
before: {{a: 3, <<: *one}}
"""
    assert jsonio.same(yamlio.load(text, "f"), read_by_helm(text.encode()))


@pytest.mark.parametrize("write", [lambda value: yamlio.dump(value).encode(), jsonio.for_helm], ids=["yaml", "json"])
def test_helm_reads_back_what_we_write(read_by_helm, write):
    value = {"list": [*TRICKY, 1e-7, 1e22, 0.5], "map": {text: text for text in TRICKY}}
    assert jsonio.same(read_by_helm(write(value)), value)
