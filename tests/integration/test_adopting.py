"""What others have made stays theirs, and a chart's random passwords stay as they are."""

import pytest

from addon_operator.release.wanted import Refused
from tests.harness.objects import config_map

LOGIN = config_map("login", password="{{ randAlphaNum 20 }}", user="{{ .Values.app.user }}")


async def test_a_release_that_differs_is_adopted_only_when_asked_for(app):
    app.install_by_hand("--set=app.maps.settings.by=hand")
    before, maps = app.get("settings"), {"settings": {"by": "module"}}
    with pytest.raises(Refused, match=r"settings.*release\.adopt"):
        await app.apply(maps=maps)
    (record,) = await app.history()
    assert app.get("settings") == before and not record.owner

    app.ship(adopt=True)
    await app.apply(maps=maps)
    assert app.maps() == maps and app.get("settings")["metadata"]["uid"] == before["metadata"]["uid"]


async def test_an_object_of_someone_elses_release_is_taken_only_when_asked_for(app):
    app.install_by_hand("--set=app.maps.settings.by=hand", name="theirs")
    before, maps = app.get("settings"), {"settings": {"by": "module"}, "own": {"a": "1"}}
    with pytest.raises(Refused, match=r"settings.*theirs.*release\.adopt"):
        await app.apply(maps=maps)
    assert (app.get("settings"), app.get("own"), await app.history()) == (before, None, [])

    app.ship(adopt=True)
    await app.apply(maps=maps)
    assert app.maps() == maps


async def test_a_random_password_outlives_adoption_a_global_value_that_is_not_named_and_healing(app):
    app.ship(LOGIN, config_map("plain"))
    app.install_by_hand("--set=app.user=ann")
    login = app.maps()["login"]

    await app.apply(user="ann")
    assert app.release.is_ours and app.maps()["login"] == login

    app.shared = {"zone": "b"}
    assert "upgrade" not in await app.apply(user="ann")

    for name in ("plain", "login"):
        app.objects.delete(config_map(name))
        await app.apply(user="ann", absent=[name])
        assert app.get(name) and app.maps()["login"] == login

    await app.apply(user="bob")
    assert app.maps()["login"]["user"] == "bob"
