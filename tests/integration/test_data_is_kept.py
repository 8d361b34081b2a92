"""Each way out of a release passes the gate, with real helm."""

import pytest

from addon_operator.helm.release.rollback import RolledBack
from tests.harness.objects import KEEP, KEPT_FROM, claim, config_map, helm_hook, owned_by, when


def is_plain(app, item):
    """It has none of the marks of a kept object."""
    return not app.objects.kept_from(item) and KEEP not in app.objects.get(item)["metadata"]["annotations"]


async def test_a_claim_outlives_an_upgrade_and_an_uninstall_and_is_taken_back(app):
    app.ship(when(".Values.app.db", claim(), config_map("rest")))
    await app.apply(db=True)
    uid = app.objects.uid(claim())
    for leave in (app.apply, app.uninstall):
        await leave()
        assert (app.objects.uid(claim()), app.objects.kept_from(claim()), app.maps()) == (uid, "app", {})
        await app.apply(db=True)
        assert app.objects.uid(claim()) == uid and is_plain(app, claim())
    assert {*app.kept} == {"ledger"}

    app.ship(claim(), deleteData=True)
    await app.uninstall()
    assert not app.objects.uid(claim())


async def test_a_rollback_keeps_the_new_claim_and_takes_back_the_old(app):
    old, new = claim("old"), claim("new")
    refused = helm_hook(config_map("z_z"), "post-upgrade")  # so it fails once all else is applied
    app.ship(claim("{{ .Values.app.claim }}"), refused, rollback=True)
    await app.apply(claim="old")
    uid = app.objects.uid(old)
    with pytest.raises(RolledBack, match="revision 1"):
        await app.apply(claim="new", maps={"one": {}})
    assert app.objects.uid(new) and app.objects.kept_from(new) == "app"
    assert app.objects.uid(old) == uid and is_plain(app, old) and not app.get("one")


async def test_a_claim_that_only_an_interrupted_revision_had_is_kept(app):
    app.ship(when(".Values.app.db", claim(), config_map("rest")))
    await app.apply(db=True)
    app.set_status(1, "pending-install")
    await app.apply()
    assert app.objects.uid(claim()) and app.objects.kept_from(claim()) == "app" and app.maps() == {}


async def test_a_claim_that_only_helms_own_render_drops_is_kept(app):
    """Our render finds the ConfigMap. It is gone by the time that Helm renders."""
    switch = app.objects.create(config_map("switch"))
    app.ship(when('lookup "v1" "ConfigMap" .Release.Namespace "switch"', claim(), config_map("rest")))
    await app.apply()
    uid, timed = app.objects.uid(claim()), app.timed

    def delete_before_helm(operation):
        if operation == "upgrade":
            app.objects.delete(switch)
        return timed(operation)

    app.timed = delete_before_helm
    assert (await app.apply(maps={"one": {"a": "1"}}))[:2] == ["template", "upgrade"]
    assert (app.objects.uid(claim()), app.objects.kept_from(claim())) == (uid, "app")
    assert app.maps() == {"one": {"a": "1"}}


async def test_a_crd_stays_for_objects_that_do_not_leave_with_it(app):
    live = app.objects
    app.ship(when(".Values.app.crd", live.widgets), when(".Values.app.own", live.widget("own")))
    await app.apply(crd=True)
    theirs = live.create(live.widget("theirs"))
    await app.apply()
    assert live.uid(theirs) == theirs["metadata"]["uid"] and live.kept_from(live.widgets) == "app"

    await app.apply(crd=True, own=True)
    assert is_plain(app, live.widgets)
    live.delete(theirs)
    await app.uninstall()
    assert not live.uid(live.widgets)


async def test_a_custom_resource_stays_if_it_owns_a_claim_and_any_object_if_it_is_marked(app):
    live = app.objects
    database, plain, notes = live.widget("database"), live.widget("plain"), config_map("notes")
    live.create(live.widgets)
    live.delete(live.create(plain))  # once the kind is served
    app.ship(database, plain, notes)
    await app.apply()
    live.create(owned_by(claim(), live.get(database)))
    live.edit(notes, metadata={"annotations": {KEEP: "keep"}})
    await app.uninstall()
    assert [bool(live.uid(item)) for item in (database, plain, notes)] == [True, False, True]


async def test_a_claim_that_is_adopted_just_before_it_is_labelled_does_not_count_as_kept(app):
    async def adopted_meanwhile(orphans):
        app.objects.edit(claim(), metadata={"annotations": {"meta.helm.sh/release-name": "other"}})

    app.ship(when(".Values.app.db", claim()), config_map("rest"))
    await app.apply(db=True)
    app.keeping = adopted_meanwhile
    await app.apply()
    assert app.objects.uid(claim()) and is_plain(app, claim())


async def test_a_claim_that_its_new_owner_drops_while_our_helm_runs_stays_labelled(app):
    def dropped_before_helm(operation):
        if operation == "upgrade":
            app.objects.edit(claim(), metadata={"labels": {KEPT_FROM: "other"}})
        return timed(operation)

    app.install_by_hand("--set=app.maps=null", name="other")
    app.ship(when(".Values.app.db", claim()), config_map("rest"))
    await app.apply(db=True)
    app.objects.edit(claim(), metadata={"annotations": {"meta.helm.sh/release-name": "other"}})
    timed, app.timed = app.timed, dropped_before_helm
    await app.apply()
    assert app.objects.uid(claim()) and app.objects.kept_from(claim()) == "other"
