"""Keeps `dev` out of the namespace of an installed operator, whose releases it would upgrade and purge."""

from dataclasses import replace

from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.kube.api import Connection, connect
from addon_operator.kube.leases import lease_name
from addon_operator.release.records import OWNER_NAMESPACE, Records
from addon_operator.runtime.leadership import DEV, LEASES, holder_of
from addon_operator.settings import Settings

_DEV_NAMESPACE = "addon-operator-dev"


def belongs_to_another(namespace: str, lease: Json, *, has_releases: bool) -> bool:
    """The Lease tells who worked there last. Not every operator has one, and then the namespace's name must do."""
    if lease is None:
        return has_releases and namespace != _DEV_NAMESPACE
    return DEV not in lease["metadata"].get("annotations", {}) and (has_releases or bool(holder_of(lease)))


async def refuse_installed_operator(settings: Settings, kube_context: str) -> None:
    settings, releases = replace(settings, high_availability=False), set[str]()
    namespace = settings.namespace
    async with connect(Connection("", kube_context, "")) as api:
        lease = await api.get(LEASES, namespace, lease_name(settings))
        for driver in ("secret", "configmap"):
            records = Records(api, replace(settings, helm_driver=driver))
            histories, _ = await records.survey(())
            releases |= {key.name for key, history in histories.items() if records.is_ours(history[-1])}
            of_any_config_map = await api.list(records.query(namespace, f"{OWNER_NAMESPACE}={namespace}"))
            releases |= {record["metadata"]["labels"]["name"] for record in of_any_config_map}
    if belongs_to_another(namespace, lease, has_releases=bool(releases)):
        sign = f"made the releases {', '.join(sorted(releases))}" if releases else "holds the Lease"
        raise OperatorError(
            f"the namespace {namespace} belongs to an installed operator, which {sign}. "
            "dev would purge its releases, so give another --namespace"
        )
