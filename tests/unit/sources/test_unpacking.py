import gzip
import io
import tarfile

import pytest

from addon_operator.sources import limits
from addon_operator.sources.failures import Reason, SourceFailed
from addon_operator.sources.unpacking import unpack


def entry(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    for field, value in ({"size": len(content)} | fields).items():
        setattr(info, field, value)
    return info, io.BytesIO(content)


def link(name, target, type=tarfile.SYMTYPE):
    return entry(name, type=type, linkname=target)


@pytest.fixture
def unpacked(tmp_path):
    def unpacked(*entries, path="modules"):
        with tarfile.open(tmp_path / "layer", "w:gz") as tar:
            for info, content in entries:
                tar.addfile(info, content)
        (into := tmp_path / "into").mkdir()
        unpack(tmp_path / "layer", path, into, gzipped=True)
        return into

    return unpacked


def test_the_modules_directory_alone_arrives_with_its_modes_and_links(unpacked):
    into = unpacked(
        link("modules/app/lib", "../.lib"),
        entry("./modules/.lib/hook", b"text", mode=0o4777),
        entry("modules/app/values.yaml", mode=0o444),
        link("modules/app/same", "./modules/.lib/hook", tarfile.LNKTYPE),
        link("docs/elsewhere", "/absent"),
        entry("modules-old/file"),
    )
    assert sorted(path.name for path in into.iterdir()) == [".lib", "app"]
    assert (into / "app/lib/hook").read_bytes() == (into / "app/same").read_bytes() == b"text"
    assert [(into / name).stat().st_mode & 0o7777 for name in (".lib/hook", "app/values.yaml")] == [0o755, 0o644]


def test_the_root_can_be_the_modules_directory(unpacked):
    assert (unpacked(entry(".", type=tarfile.DIRTYPE), entry("app/file"), path=".") / "app/file").is_file()


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ([entry("modules/../../outside")], "leaves its directory"),
        ([entry("/modules/a")], "leaves its directory"),
        ([link("modules/a", "/")], "leaves the modules directory"),
        ([link("modules/a", "../into")], "leaves the modules directory"),
        ([link("modules/a", "../layer", tarfile.LNKTYPE)], "leaves the modules directory"),
        ([link("modules/a/up", ".."), link("modules/b", "a/up/..")], "leaves the modules directory"),
        ([link("modules/a/up", ".."), link("modules/b", "a/up/.."), entry("modules/b/outside")], "clashes"),
        ([link("modules/a", "b")], "leads nowhere"),
        ([link("modules/a", "a")], "leads nowhere"),
        ([entry("modules/a"), entry("modules/a")], "clashes"),
        ([entry("modules/a"), entry("modules/a/b")], "clashes"),
        ([entry("modules/a", type=tarfile.FIFOTYPE)], "not a file"),
        ([entry("modules/a.tgz", b"version https://git-lfs.github.com/spec/v1\noid sha256:0")], "Git LFS"),
        ([entry("modules/" + "a/" * 1500)], "nested deeper"),
        ([entry("other/a"), link("modules", "other")], "no directory 'modules'"),
        ([entry("modules/a", bytes(2**20 + 1))], "limit of 1 MB"),
        ([entry("modules/a", pax_headers={"comment": "x" * 2**21})], "limit of 1 MB"),
        ([entry(f"modules/{number}") for number in range(11)], "limit of 10 files"),
    ],
)
def test_refusals(unpacked, tmp_path, monkeypatch, entries, complaint):
    monkeypatch.setattr(limits, "BYTES", 2**20)
    monkeypatch.setattr(limits, "ENTRIES", 10)
    with pytest.raises(SourceFailed, match=complaint) as raised:
        unpacked(*entries)
    assert raised.value.reason is Reason.INVALID_CONTENT
    assert sorted(path.name for path in tmp_path.iterdir()) == ["into", "layer"]


def header(name):
    return tarfile.TarInfo(name).tobuf()


@pytest.mark.parametrize(
    "content",
    [
        b"text",
        gzip.compress(b"text" * 200),
        gzip.compress(header("modules/a"))[:-12],
        gzip.compress(header("modules/a") + b"garbage!" * 64 + header("modules/b") + bytes(1024)),
        gzip.compress(header("modules/a") + header("modules/b")[:300]),
    ],
    ids=["no gzip", "no tar", "cut gzip", "damaged header", "cut header"],
)
def test_a_damaged_archive_is_not_taken_for_a_shorter_one(tmp_path, content):
    (tmp_path / "layer").write_bytes(content)
    with pytest.raises(SourceFailed, match=r"not a tar\+gzip archive"):
        unpack(tmp_path / "layer", "modules", tmp_path / "into", gzipped=True)
