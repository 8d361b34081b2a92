"""Version constraints, with helm as the reference."""

import json
import subprocess

from addon_operator.modules.versions import Constraint

OPERATORS = ["", "=", "!=", ">", ">= ", "=>", "<", "<=", "~", "~>", "^"]
BOUNDS = ["1", "1.2", "v1.2.3", "1.x", "1.2.*", "0", "0.0", "0.2", "0.2.3", "0.0.3", "0.0.0"]
COMPOUND = ["*", ">=*", ">=1, <2", "> 1.2 <= 2.0.0", "<1 || >=2", "1.2 - 1.3", "0.2.3 - 1.2.3 || 2.x"]
VERSIONS = ["0.0.0", "0.0.3", "0.0.4", "0.2.3", "0.2.9", "0.3.0", "1.0.0", "1.2", "v1.2.3+b", "1.2.4", "1.3.5", "2.0.0"]


def test_agrees_with_helm(tmp_path):
    constraints = [operator + bound for operator in OPERATORS for bound in BOUNDS] + COMPOUND
    pairs = [[constraint, version] for constraint in constraints for version in VERSIONS]
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: probe, version: 1.0.0}")
    (tmp_path / "values.yaml").write_text(json.dumps({"pairs": pairs}))
    template = "answers: {{ range .Values.pairs }} {{ semverCompare (first .) (last .) }}{{ end }}"
    (tmp_path / "templates" / "out.yaml").write_text(template)
    output = subprocess.run(["helm", "template", tmp_path], capture_output=True, text=True, check=True).stdout
    answers = map(json.loads, output.partition("answers:")[2].split())
    assert [
        pair for pair, answer in zip(pairs, answers, strict=True) if Constraint(pair[0]).allows(pair[1]) != answer
    ] == []
