import pytest
from jsonschema import Draft7Validator

from addon_operator.authoring.config_schema import module_config_schema
from addon_operator.modules.catalog import discover
from addon_operator.settings import Settings

SCHEMA = """
type: object
required: [password]
definitions:
  route:
    type: object
    required: [path]
    properties: {path: {type: string}, routes: {items: {$ref: "#/definitions/route"}}}
properties:
  password: {type: string}
  size: {type: integer, minimum: 0, exclusiveMinimum: true, description: In megabytes.}
  mode: {type: string, enum: [fast], nullable: true}
  routes: {type: array, items: {$ref: "#/definitions/route"}}
"""


@pytest.mark.parametrize(
    ("name", "spec", "is_valid"),
    [
        ("cache", {"enabled": True, "settings": {"size": 1, "mode": None}}, True),  # the Secret may have the password
        ("cache", {"settings": {"routes": [{"path": "/", "routes": [{"path": "/a"}]}]}}, True),
        ("cache", {"settings": {"routes": [{"path": "/", "routes": [{}]}]}}, False),
        ("cache", {"settings": {"size": 0}}, False),
        ("cache", {"settings": {"szie": 1}}, False),
        ("cache", {"enabeld": True}, False),
        ("free", {"settings": {"size": "any"}}, True),
        ("global", {"settings": {"zone": 1}}, False),
        ("nobody", {}, False),
    ],
)
def test_each_module_config_is_held_to_its_modules_schema(tree, name, spec, is_valid):
    tree.write(tree.module("010-cache") / "openapi/config-values.yaml", SCHEMA)
    tree.write("global-hooks/openapi/config-values.yaml", "properties: {zone: {type: string}}")
    tree.module("020-free")
    schema = module_config_schema(discover(Settings(modules_dirs=(tree.modules,), global_hooks_dir=tree.global_hooks)))
    assert schema["definitions"]["cache"]["properties"]["size"]["description"] == "In megabytes."
    config = {
        "apiVersion": "addon-operator.io/v1alpha1",
        "kind": "ModuleConfig",
        "metadata": {"name": name},
        "spec": spec,
    }
    Draft7Validator.check_schema(schema)
    assert Draft7Validator(schema).is_valid(config) is is_valid
