"""What becomes of the manifest that Helm renders for an install or an upgrade."""

from collections.abc import Sequence

from addon_operator.chart.manifests import Manifest, Ref, is_custom, ref_of
from addon_operator.chart.renderer import off_loop
from addon_operator.chart.transform import Edit
from addon_operator.documents.jsonio import Json
from addon_operator.release import fields, keeping
from addon_operator.release.attempt import Attempt
from addon_operator.release.change import Action, Change
from addon_operator.release.comparison import lasting_edit, with_lasting
from addon_operator.release.facts import ObjectFacts
from addon_operator.release.gate import Why
from addon_operator.release.observe import Recorded
from addon_operator.release.shields import Shield


class Rewriter:
    """The post-renderer's part. Helm renders anew, and `lookup` may then drop an object, so the gate is asked again."""

    def __init__(self, attempt: Attempt, recorded: Recorded, rendered: Manifest, lasting: Sequence[Json]) -> None:
        self._writer, self._renderer, self._inputs = attempt.writer, attempt.renderer, attempt.request.inputs
        self._recorded, self._rendered = recorded, rendered
        self._lasting_or = lasting_edit(self._inputs, lasting)
        self._facts: Sequence[ObjectFacts] = ()
        self.planned = with_lasting(self._inputs, rendered, lasting)
        self.objects = self.planned.objects
        self.change = Change(())
        self.has_live_values = False

    def _ref(self, object: Json) -> Ref:
        return ref_of(object, self._inputs.release.namespace)

    def expect(self, facts: Sequence[ObjectFacts]) -> Change:
        self._facts, self.change = facts, self._writer.change_of(facts, Why.DROPPED)
        return self.change

    @property
    def needs_check(self) -> bool:
        """Whether anything may be left to do when helm has ended."""
        changing = {change.ref for change in self.change.of(Action.UPDATE, Action.ADOPT)}
        present = [facts for facts in self._facts if facts.wanted and facts.live]
        return bool(self.change.of(Action.KEEP)) or any(
            keeping.is_marked(f.live)
            or (fields.may_be_missed(f.ref, f.wanted) and (f.ref in changing or is_custom(f.ref)))
            for f in present
        )

    async def __call__(self, given: str, shield: Shield, unspoilt: str | None = None) -> str:
        text = given if unspoilt is None else unspoilt
        model = self._rendered if unspoilt is None and await self._writer.helm.major() >= 4 else None
        text, _ = await self._renderer.patched(self._inputs, text, model.unpatched if model else None)

        async def transformed(edit: Edit) -> Manifest:
            return await off_loop(len(text), lambda: self._inputs.transform.apply(text, model=model, edit=edit))

        manifest = await transformed(self._lasting_or)
        self.objects = manifest.objects
        as_planned = {*map(self._ref, self.objects)} == {*map(self._ref, self.planned.objects)}
        if not as_planned or self.change.of(Action.DELETE):
            done = [
                c for c in self.change.objects if c.action is Action.REPLACE or not (c.facts.recorded or c.facts.wanted)
            ]
            facts = await self._writer.observe(self._recorded, self.objects)
            now = await self._writer.protect(self.expect(facts), facts, Why.DROPPED, shield)
            self.change = Change([*(one for one in now.objects if all(one.ref != old.ref for old in done)), *done])
        if not (ignored := self._inputs.module.definition.drift_ignore):
            return manifest.text
        present = {self._ref(facts.wanted): facts for facts in self._facts if facts.wanted and facts.live}

        def with_live_values(object: Json) -> Json:
            object, facts = self._lasting_or(object), present.get(self._ref(object))
            return fields.with_live_values(object, facts.recorded, facts.live, ignored) if facts else object

        edited = await transformed(with_live_values)
        self.has_live_values = edited.checksum != manifest.checksum
        return edited.text
