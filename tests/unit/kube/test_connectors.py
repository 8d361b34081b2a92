import asyncio

import aiohttp

from addon_operator.kube.connectors import HANDSHAKES_AT_ONCE, Connector


async def test_handshakes_take_turns_and_one_that_fails_lets_the_next_in():
    waiting, counts, full = set(), [], asyncio.Event()

    async def hang_up(reader, writer):
        waiting.add(writer)
        counts.append(len(waiting))
        if len(waiting) == HANDSHAKES_AT_ONCE:
            full.set()
        await full.wait()
        await asyncio.sleep(0.05)
        waiting.remove(writer)
        writer.close()

    async with (
        await asyncio.start_server(hang_up, "127.0.0.1", 0) as server,
        aiohttp.ClientSession(connector=Connector(limit=0)) as session,
    ):
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        ends = await asyncio.gather(*(session.post(url) for _ in range(50)), return_exceptions=True)

    assert all(isinstance(end, aiohttp.ClientConnectorError) for end in ends)
    assert (len(counts), max(counts)) == (50, HANDSHAKES_AT_ONCE)
