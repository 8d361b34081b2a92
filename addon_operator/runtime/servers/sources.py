"""The routes behind `source sync` and `source approve`."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from aiohttp import web

from addon_operator.config.store import APPROVE, MODULE_SOURCES
from addon_operator.documents.jsonio import Json
from addon_operator.runtime.operator import Operator
from addon_operator.runtime.servers.replies import body_of
from addon_operator.runtime.sources.follower import Follower
from addon_operator.runtime.status.phases import source_status
from addon_operator.runtime.status.snapshot import as_json


@dataclass(frozen=True)
class SourceRoutes:
    operator: Operator

    async def _follower(self, request: web.Request) -> Follower:
        """Also of a ModuleSource that was made or edited a moment ago."""
        await self.operator.changed.until(lambda: bool(self.operator.config.sections))
        await self.operator.config.refresh()
        return await self.operator.followers.find(request.match_info["name"])

    async def sync(self, request: web.Request) -> web.Response:
        await (follower := await self._follower(request)).sync()
        return web.json_response(as_json(source_status(follower)) | self._for_plan())

    async def approve(self, request: web.Request) -> web.Response:
        name, api = (await self._follower(request)).name, self.operator.services.api
        annotations = {APPROVE: str((await body_of(request)).get("revision"))}
        await api.patch(
            MODULE_SOURCES, self.operator.settings.namespace, name, {"metadata": {"annotations": annotations}}
        )
        return await self.sync(request)

    def _for_plan(self) -> Json:
        """Gives all settings and the kubeconfig files, so that a plan on this machine needs none of its own."""
        settings = self.operator.settings
        merged = self.operator.services.api.credentials.kubeconfig.read()
        connected = replace(
            settings,
            kube_config=_absolute(settings.kube_config),
            kube_context=merged.current,
            kube_server=merged.cluster["server"],
        )
        return {
            "settings": json.loads(json.dumps(asdict(connected), default=str)),
            "kubeconfig": _absolute(os.environ.get("KUBECONFIG") or "~/.kube/config"),
        }


def _absolute(files: str) -> str:
    return os.pathsep.join(str(Path(name).expanduser().absolute()) for name in files.split(os.pathsep) if name)
