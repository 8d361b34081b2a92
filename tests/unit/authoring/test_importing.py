import pytest

from addon_operator.authoring.importing.chart import recorded_files
from addon_operator.authoring.importing.secrets import secret_paths
from addon_operator.errors import OperatorError
from addon_operator.helm.program import HelmFailed
from addon_operator.helm.render.manifests import Manifest


def secret(**texts):
    return Manifest("", [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": texts}])


async def test_only_the_values_that_reach_a_secret_are_secrets():
    async def render(values):
        if values["mode"] != "strict" or values["host"] != "db.example.com":
            raise HelmFailed("not one of the allowed values")
        return secret(url=f"{values['host']}/3", key=values["db"]["key"][::-1], users=",".join(values["users"]))

    values = {"replicas": 3, "mode": "strict", "host": "db.example.com", "db": {"key": "ab", "pool": 5, "tls": True}}
    values |= {"users": ["a", "b"], "basicAuthPassword": "salted", "existingSecret": "name", "emptyToken": ""}
    found = await secret_paths(values, await render(values), render, calls_lookup=False)
    assert found == [("basicAuthPassword",), ("db", "key"), ("host",), ("users",)]


async def test_a_value_that_the_chart_finds_again_by_lookup_is_a_secret():
    async def render(values):
        return secret(login="admin:correct-horse")

    values = {"login": "correct-horse", "title": "something else"}
    assert await secret_paths(values, await render(values), render, calls_lookup=True) == [("login",)]


@pytest.mark.parametrize("name", ["../../hooks/a.sh", "/etc/a", "templates/../../a", ""])
def test_a_record_cannot_write_outside_its_chart(name):
    with pytest.raises(OperatorError, match="outside its chart"):
        recorded_files({"metadata": {}, "files": [{"name": name, "data": ""}]})
