"""Version constraints, with helm as the reference."""

import json
import subprocess

from addon_operator.modules.versions import Constraint

OPERATORS = ["", "=", "!=", ">", ">= ", "=>", "<", "<=", "~", "~>", "^"]
BOUNDS = ["1", "1.2", "v1.2.3", "1.x", "1.2.*", "0", "0.0", "0.2", "0.2.3", "0.0.3", "0.0.0"]
COMPOUND = ["*", ">=*", ">=1, <2", "> 1.2 <= 2.0.0", "<1 || >=2", "1.2 - 1.3", "0.2.3 - 1.2.3 || 2.x"]
VERSIONS = ["0.0.0", "0.0.3", "0.0.4", "0.2.3", "0.2.9", "0.3.0", "1.0.0", "1.2", "v1.2.3+b", "1.2.4", "1.3.5", "2.0.0"]


def helm_says(pairs, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: probe, version: 1.0.0}")
    (tmp_path / "values.yaml").write_text(json.dumps({"pairs": pairs}))
    template = "answers: {{ range .Values.pairs }} {{ semverCompare (first .) (last .) }}{{ end }}"
    (tmp_path / "templates" / "out.yaml").write_text(template)
    output = subprocess.run(["helm", "template", tmp_path], capture_output=True, text=True, check=True).stdout
    return [*map(json.loads, output.partition("answers:")[2].split())]


def test_agrees_with_helm(tmp_path):
    constraints = [operator + bound for operator in OPERATORS for bound in BOUNDS] + COMPOUND
    pairs = [[constraint, version] for constraint in constraints for version in VERSIONS]
    answers = helm_says(pairs, tmp_path)
    assert [
        pair for pair, answer in zip(pairs, answers, strict=True) if Constraint(pair[0]).allows(pair[1]) != answer
    ] == []


def test_pre_releases_fit_as_they_do_for_helm(tmp_path):
    constraints = ["*", "1.2.3", "^1.2", "< 2", "1.2.3-rc.1", "^1.2.3-rc.2", "~1.2.0-0", ">= 1.0.0-0", "1.x || 2.0.0-a"]
    versions = ["1.2.3-rc.1", "1.2.3-rc.10", "1.2.3", "1.3.0-a", "2.0.0-a"]
    pairs = [[constraint, version] for constraint in constraints for version in versions]
    assert [bool(Constraint(text).highest([version])) for text, version in pairs] == helm_says(pairs, tmp_path)
