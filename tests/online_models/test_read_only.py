"""Kernels where nothing beside the package, or in the home folder, can be written.

A file stands where each folder would be made, since permissions do not stop root.
"""

import os
import shutil
import subprocess
import sys

import pytest

from freshrec.online_models.structures import kernels

CODE = "from kernels import rough_log2; print(rough_log2(8.0), rough_log2.stats.cache_hits.total())"


@pytest.fixture
def run(tmp_path):
    shutil.copy(kernels.__file__, tmp_path)
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    (tmp_path / "tmp").mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": f"{tmp_path}/home", "XDG_CACHE_HOME": f"{tmp_path}/home", "TMPDIR": f"{tmp_path}/tmp"}
    return lambda: subprocess.check_output([sys.executable, "-c", CODE], env=environment, text=True).split()


def test_the_second_start_loads_from_a_cache_in_the_temporary_folder(run):
    assert [run(), run()] == [["3.0", "0"], ["3.0", "1"]]


def test_a_cache_folder_that_others_can_write_is_not_used(run, tmp_path):
    folder = tmp_path / "tmp" / f"freshrec-numba-{os.getuid()}"
    folder.mkdir()
    folder.chmod(0o777)
    assert (run(), list(folder.iterdir())) == (["3.0", "0"], [])
