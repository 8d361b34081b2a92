"""Whether a module's newer inputs still want the hook that helm is waiting for."""

from addon_operator.chart.manifests import Ref, ref_of
from addon_operator.release.attempt import Attempt
from addon_operator.release.comparison import Renders


class OutdatedHooks:
    """Tells whether newer inputs change or drop a hook. A pause wants none."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._renders = attempt, attempt.renders
        self._differing: list[Ref] = []

    async def __call__(self, hook: Ref) -> bool:
        attempt, request = self._attempt, self._attempt.request
        if request.is_frozen():
            return True
        if not (request.newer_inputs and request.superseded.is_set()):
            return False
        rendered = await attempt.renders.first()
        newer = Renders(attempt.renderer, await request.newer_inputs(), await attempt.writer.api.discovery.served())
        if newer.digest != self._renders.digest:
            self._differing, self._renders = await newer.unlike(rendered), newer
        hooks = [ref_of(object, request.inputs.release.namespace) for object in rendered.hooks]
        # Helm's own render may have put the revision's number in the name.
        stand_ins = [hook] if hook in hooks else [ref for ref in hooks if ref.kind == hook.kind]
        return any(ref in self._differing for ref in stand_ins)
