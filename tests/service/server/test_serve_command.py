import os
import socket
import subprocess

import pytest

from modelkiln.models.artifact.runtime import cuda_works
from support.service import MODELKILN, free_port


def failed_start(*flags, folder, port=None, **variables):
    command = [MODELKILN, "serve", "--port", str(port or free_port()), *flags]
    ended = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    assert ended.returncode
    assert "Traceback" not in ended.stderr
    return ended.stderr


@pytest.mark.skipif(cuda_works(), reason="this machine has CUDA")
def test_asking_for_cuda_where_there_is_none_stops_the_start(tmp_path):
    assert "finds no CUDA device" in failed_start(folder=tmp_path, MODELKILN_PROVIDER="cuda")
    assert not list(tmp_path.iterdir())


def test_a_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in failed_start(folder=tmp_path, port=taken.getsockname()[1])


def test_a_data_folder_that_is_a_file(tmp_path):
    (tmp_path / "file").touch()
    assert "Choose another --data-dir" in failed_start("--data-dir", "file", folder=tmp_path)


def test_a_wrong_setting(tmp_path):
    assert "`cache_bytes`" in failed_start(folder=tmp_path, MODELKILN_CACHE_BYTES="plenty")
