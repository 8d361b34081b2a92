import shutil
from pathlib import Path

import pytest

from addon_operator.errors import InvalidInput
from addon_operator.scratch import Scratch
from addon_operator.settings import Settings


@pytest.fixture
def settings(tmp_path):
    return Settings(tmp_dir=tmp_path / "tmp")


def test_a_wiped_directory_is_made_again_private_and_locked(settings):
    with Scratch(settings) as scratch:
        first = Path(scratch)
        assert Path(scratch) == first
        shutil.rmtree(settings.tmp_dir)
        first.mkdir(parents=True, mode=0o777)  # by somebody else
        again = Path(scratch)
        assert again != first and again.stat().st_mode & 0o777 == 0o700
        with Scratch(settings):
            assert again.exists() and not first.exists()
    assert not list(settings.tmp_dir.iterdir())


def test_a_failure_names_the_directory_and_does_not_last(settings):
    with Scratch(settings) as scratch:
        shutil.rmtree(settings.tmp_dir)
        settings.tmp_dir.write_text("in the way")
        with pytest.raises(InvalidInput, match="tmp: cannot be used for temporary files"):
            Path(scratch)
        settings.tmp_dir.unlink()
        assert Path(scratch).is_dir()
