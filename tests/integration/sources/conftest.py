import itertools

import pytest

from addon_operator.sources import fetching
from addon_operator.sources.failures import SourceFailed
from addon_operator.sources.spec import parse
from tests.harness.remotes import GitServer, Registry


@pytest.fixture
def repo(tmp_path):
    with GitServer(tmp_path / "git") as server:
        yield server


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "registry") as server:
        yield server


@pytest.fixture
def follow(tmp_path):
    """Makes a client of a server. Every call checks that no temporary file stays, nor half a revision."""
    scratch, numbers = tmp_path / "scratch", itertools.count()

    class Client:
        def __init__(self, server, secret=None, keys=None, **spec):
            self.secret, self.keys, self.scratch = server.secret_data if secret is None else secret, keys, scratch
            spec |= {"secretRef": {"name": "credentials"}} if self.secret else {}
            spec |= {} if keys is None else {"verify": {"secretRef": {"name": "keys"}}}
            self.source = parse({"metadata": {"name": "platform"}, "spec": {"url": server.url} | spec})

        async def resolve(self):
            try:
                return await fetching.resolve(self.source, self.secret, scratch)
            finally:
                assert not list(scratch.iterdir())

        async def fetch(self, revision=None):
            into = tmp_path / f"revision-{next(numbers)}"
            try:
                revision = revision or await self.resolve()
                return await fetching.fetch(self.source, revision, self.secret, self.keys, into, scratch)
            except BaseException:
                assert not into.exists()
                raise
            finally:
                assert not list(scratch.iterdir())

        async def fails(self, reason, complaint, revision=None):
            with pytest.raises(SourceFailed, match=f"^ModuleSource platform: .*{complaint}") as raised:
                await self.fetch(revision)
            assert raised.value.reason == reason
            return str(raised.value)

    scratch.mkdir()
    return Client
