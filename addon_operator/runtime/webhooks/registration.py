"""Tells the API server of the webhooks: the two configurations, and the conversion of CRDs."""

import asyncio
import base64
import json
import re
from collections.abc import Collection
from dataclasses import dataclass

from addon_operator.config.store import MODULE_CONFIGS
from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import Api, ApiError, Resource
from addon_operator.kube.discovery import CRDS
from addon_operator.runtime.leadership import LEASE
from addon_operator.runtime.webhooks.routes import Check, Routes, slug
from addon_operator.settings import Settings

# On the validating configuration. The next process learns from these what it must serve or undo before all else.
MODULES = "addon-operator.io/modules"
CONVERTED_CRDS = "addon-operator.io/converted-crds"
MODULE_CONFIG_PATH = "/moduleconfigs/check"

_CONFIGURATIONS = {
    type: Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", False)
    for type in ("Validating", "Mutating")
    for kind in [f"{type}WebhookConfiguration"]
}


def certificate_secret(settings: Settings) -> str:
    return f"{settings.admission_service}-tls"


@dataclass(frozen=True)
class Registered:
    modules: frozenset[str] = frozenset()
    crds: frozenset[str] = frozenset()
    exists: bool = False


class Registration:
    def __init__(self, api: Api, settings: Settings) -> None:
        self.ca_bundle = b""
        self._api, self._settings = api, settings
        suffix = "" if settings.config_map == "addon-operator" else f".{settings.config_map}"
        self._name = f"addon-operator-{settings.namespace}{suffix}"[:253]

    async def read(self) -> Registered:
        try:
            found = await asyncio.gather(*(self._api.get(kind, None, self._name) for kind in _CONFIGURATIONS.values()))
        except ApiError as error:
            if error.status != 403:
                raise
            return Registered()
        notes = (found[0] or {}).get("metadata", {}).get("annotations", {})
        modules, crds = (frozenset(filter(None, notes.get(key, "").split(","))) for key in (MODULES, CONVERTED_CRDS))
        return Registered(modules, crds, any(found))

    async def write(self, routes: Routes, modules: Collection[str], *, module_configs: bool, keep_crds: bool) -> None:
        """A CRD points here only while the annotation lists it, so dying in between leaves nothing behind."""
        unserved = (await self.read()).crds - routes.rules.keys()
        for name in () if keep_crds else unserved:
            await self._point_away(name)
        crds = {*routes.rules, *(unserved if keep_crds else ())}
        notes = {MODULES: ",".join(sorted(modules)), CONVERTED_CRDS: ",".join(sorted(crds))}
        for type, resource in _CONFIGURATIONS.items():
            checks = [(path, check) for path, check in sorted(routes.checks.items()) if check.binding.type == type]
            webhooks = [self._webhook(path, check) for path, check in checks]
            if type == "Validating":
                webhooks += [self._module_config_webhook()] * module_configs
                await self._put(resource, webhooks, notes if routes.checks or crds else {})
            else:
                await self._put(resource, webhooks, {})
        await self.point_here(routes.rules)

    async def _put(self, resource: Resource, webhooks: list[Json], annotations: dict[str, str]) -> None:
        def edit(live: Json) -> Json:
            metadata = (live or {}).get("metadata", {}) | {"name": self._name, "annotations": annotations}
            return {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "metadata": metadata,
                "webhooks": webhooks,
            }

        if webhooks or annotations:
            await self._api.update(resource, None, self._name, edit)
        else:
            await self._api.delete(resource, None, self._name)

    async def point_here(self, crds: Collection[str]) -> None:
        """A CRD that does not exist is skipped: its chart may be about to create it."""
        for name in crds:
            webhook = {"clientConfig": self._client(f"/{name}"), "conversionReviewVersions": ["v1"]}
            conversion = {"strategy": "Webhook", "webhook": webhook}
            await self._api.update(CRDS, None, name, lambda live, wanted=conversion: _converted_by(live, wanted))  # type: ignore[misc]

    async def _point_away(self, name: str) -> None:
        def edit(live: Json) -> Json:
            client = (live or {}).get("spec", {}).get("conversion", {}).get("webhook", {}).get("clientConfig", {})
            address = client.get("url") or client.get("service", {}).get("path", "")
            return _converted_by(live, {"strategy": "None"}) if address.endswith(f"/{name}") else None

        await self._api.update(CRDS, None, name, edit)

    def _client(self, path: str) -> Json:
        settings, ca = self._settings, {"caBundle": base64.b64encode(self.ca_bundle).decode()}
        if settings.admission_url:
            return ca | {"url": settings.admission_url.rstrip("/") + path}
        service = {"namespace": settings.namespace, "name": settings.admission_service, "path": path, "port": 443}
        return ca | {"service": service}

    def _entry(self, name: str, path: str) -> dict[str, Json]:
        return {
            "name": name,
            "clientConfig": self._client(path),
            "matchPolicy": "Equivalent",
            "admissionReviewVersions": ["v1", "v1beta1"],
        }

    def _webhook(self, path: str, check: Check) -> Json:
        name, own = check.binding.name, check.binding.webhook
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?){2,}", name):
            name = f"{slug(name)}.addon-operator.io"  # the API wants a domain name of a mutating webhook too
        conditions = [{"name": "addon-operator.io/not-the-operator", "expression": self._exemption()}]
        return own | self._entry(name, path) | {"matchConditions": conditions + own["matchConditions"]}

    def _exemption(self) -> str:
        """True of every request but those that it takes to start an operator and mend its configuration."""
        settings = self._settings
        random = "[bcdfghjklmnpqrstvwxz24-9]"
        found = re.fullmatch(f"(.+?)(-{random}{{5,10}}-{random}{{5}}|-[0-9]+)?", settings.pod or "addon-operator")
        workload = (found[1] if found else "").replace(".", "[.]")
        names = {
            "leases": [LEASE],
            "configmaps": [settings.config_map],
            "secrets": [settings.config_map, certificate_secret(settings)],
            "services": [settings.admission_service],
            "endpoints": [settings.admission_service],
        }
        kind, name = "request.resource.resource", "has(request.name) && request.name"
        own = [f"{kind} == '{plural}' && {name} in {json.dumps(names[plural])}" for plural in names]
        own.append(f"request.resource.group == '{MODULE_CONFIGS.group}'")
        matches = f".matches('^{workload}(-[0-9]+|-{random}{{5,10}}(-|-{random}{{5}})?)?$')"
        generated = "object != null && has(object.metadata) && has(object.metadata.generateName)"
        own.append(
            f"{kind} in ['pods', 'replicasets', 'deployments', 'statefulsets']"
            f" && ({name}{matches} || {generated} && object.metadata.generateName{matches})"
        )
        # Until these writes pass, a new pod gets no token, and the Service does not lead to it.
        own.append(f"{kind} == 'serviceaccounts' && has(request.subResource) && request.subResource == 'token'")
        starts = f".startsWith('{settings.admission_service}-')"
        own.append(
            f"{kind} == 'endpointslices' && ({name}{starts} || {generated} && object.metadata.generateName{starts})"
        )
        return f"!(has(request.namespace) && request.namespace == '{settings.namespace}' && ({' || '.join(own)}))"

    def _module_config_webhook(self) -> Json:
        rule = {"apiGroups": [MODULE_CONFIGS.group], "apiVersions": ["*"], "resources": [MODULE_CONFIGS.plural]}
        return self._entry(f"{MODULE_CONFIGS.plural}.{MODULE_CONFIGS.group}", MODULE_CONFIG_PATH) | {
            "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self._settings.namespace}},
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "timeoutSeconds": 5,
        }


def _converted_by(crd: Json, conversion: Json) -> Json:
    return crd and crd | {"spec": crd["spec"] | {"conversion": conversion}}
