"""The routes behind `source sync` and `source approve`."""

from dataclasses import dataclass

from aiohttp import web

from addon_operator.config.store import APPROVE, MODULE_SOURCES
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
        return web.json_response(as_json(source_status(follower)) | {"planFlags": self._plan_flags()})

    async def approve(self, request: web.Request) -> web.Response:
        name, api = (await self._follower(request)).name, self.operator.services.api
        annotations = {APPROVE: str((await body_of(request)).get("revision"))}
        await api.patch(
            MODULE_SOURCES, self.operator.settings.namespace, name, {"metadata": {"annotations": annotations}}
        )
        return await self.sync(request)

    def _plan_flags(self) -> dict[str, str]:
        """With which a plan on this machine sees the operator's own files and cluster."""
        settings = self.operator.settings
        flags = {name: getattr(settings, name) for name in ("namespace", "config_map", "kube_config", "kube_context")}
        if not settings.modules_dir_is_default or settings.modules_dirs[0].exists():
            flags["modules_dirs"] = ":".join(str(path.absolute()) for path in settings.modules_dirs)
        if settings.global_hooks_dir.exists():
            flags["global_hooks_dir"] = str(settings.global_hooks_dir.absolute())
        return {name: text for name, text in flags.items() if text}
