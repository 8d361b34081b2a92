import asyncio
import json
import sys
from contextlib import suppress

import psutil
import pytest

from addon_operator.filters.pool import FilterError, FilterLimit, Filters

RUNAWAY = "until(false; .)"


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def workers():
    """Lists the live workers that were started during the test."""
    earlier = psutil.Process().children(recursive=True)

    def is_worker(process):
        with suppress(psutil.NoSuchProcess):
            return process not in earlier and "addon_operator.filters.worker" in process.cmdline()
        return False

    return lambda: [child for child in psutil.Process().children(recursive=True) if is_worker(child)]


async def gone(process):
    async with asyncio.timeout(30):
        while is_alive(process):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.fixture
async def filters(workers):
    async with Filters(time_limit=60) as pool:
        yield pool
    assert not workers()


async def test_results_keep_their_order_and_an_error_stays_with_its_document(filters):
    documents = [b'{"a": {"z": 1, "b": "\\u00e9"}}', b'"text"', b"not json", b"{}"]
    first, wrong_type, not_json, last = await filters.apply(".a", documents)
    assert (first, last) == ('{"b":"é","z":1}'.encode(), b"null")
    assert isinstance(not_json, FilterError) and "Cannot index string" in str(wrong_type)
    with pytest.raises(FilterError, match="jq filter failed: no luck"):
        await filters.apply_one('1, error("no luck")', None)


async def test_a_large_batch(filters):
    documents = [json.dumps({"n": n, "text": "x" * 5000}).encode() for n in range(700)]
    assert await filters.apply(".n", documents) == [b"%d" % n for n in range(700)]
    assert await filters.apply_one(".", "é" * 2_000_000) == "é" * 2_000_000


@pytest.mark.parametrize(
    ("program", "problem"),
    [
        (".a |\n  tojsn", r"tojsn/0 is not defined \(line 2, column 3\)"),
        (".a) | (.b", "syntax error"),
        ('import "a" as $a; .', "syntax error"),
        (".a\0)", "NUL"),
    ],
)
async def test_compile_errors(filters, program, problem):
    with pytest.raises(FilterError, match=f"does not compile: .*{problem}"):
        await filters.check(program)


async def test_no_worker_until_one_is_needed_and_then_one(filters, workers):
    assert await filters.apply(".", []) == [] and not workers()
    assert await asyncio.gather(*(filters.apply_one(f". + {n}", 1) for n in range(20))) == list(range(1, 21))
    assert len(workers()) == 1


async def test_time_limit():
    async with Filters(time_limit=0.5) as filters:
        with pytest.raises(FilterLimit, match=r"time limit of 0\.5s"):
            await filters.apply_one(RUNAWAY, None)
        assert await filters.apply_one(".", 1) == 1


async def test_memory_limit():
    async with Filters(time_limit=60, memory_limit=100 * 2**20) as filters:
        with pytest.raises(FilterLimit, match="memory limit of 100 MB"):
            await filters.apply_one("until(false; . + .)", "x")
        assert await filters.apply_one(".", 1) == 1


async def test_runaways_hold_up_no_other_filter_and_end_when_cancelled(filters, workers):
    runaways = [asyncio.create_task(filters.apply_one(RUNAWAY, None)) for _ in range(12)]
    await asyncio.sleep(0)
    assert await filters.apply_one(".", 1) == 1
    assert not any(task.done() for task in runaways)
    running = workers()
    assert len(running) == 3
    for task in runaways:
        task.cancel()
    await asyncio.wait(runaways)
    assert await filters.apply_one(".", 2) == 2
    for process in sorted(running, key=lambda process: process.create_time())[:2]:
        await gone(process)
    assert len(workers()) == 1


async def test_a_killed_worker_is_replaced(filters, workers):
    await filters.check(".")
    (worker,) = workers()
    worker.kill()
    await gone(worker)
    assert await filters.apply_one(".", 1) == 1


async def test_the_worker_ends_with_its_parent(workers):
    script = """
import asyncio
from addon_operator.filters.pool import Filters

async def main():
    filters = Filters()
    await filters.check(".")
    print(flush=True)
    await asyncio.sleep(60)

asyncio.run(main())
"""
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", script, stdout=asyncio.subprocess.PIPE)
    await parent.stdout.readline()
    (worker,) = workers()
    parent.kill()
    await parent.wait()
    await gone(worker)
    assert not is_alive(worker)
