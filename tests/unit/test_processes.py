"""How many processes run at once."""

import asyncio

import pytest

from addon_operator.processes import Slots
from tests.harness.simulation import virtual


@virtual
async def test_a_process_that_takes_long_stops_counting():
    slots, loop = Slots(1, 10), asyncio.get_running_loop()
    began = loop.time()
    async with slots.take(), slots.take():
        assert loop.time() - began == pytest.approx(10)
