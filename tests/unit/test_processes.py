"""How many processes run at once."""

import asyncio

import pytest

from addon_operator.processes import Slots
from tests.harness.simulation import virtual


@pytest.mark.parametrize(("busy_until", "let_in_at"), [(0, 10), (25, 30), (1000, 60)])
@virtual
async def test_a_process_keeps_its_slot_while_it_seems_busy_but_not_for_ever(busy_until, let_in_at):
    slots, loop = Slots(1, 10), asyncio.get_running_loop()
    began = loop.time()
    async with slots.take(lambda: loop.time() - began < busy_until), slots.take():
        assert loop.time() - began == pytest.approx(let_in_at)
