import contextlib
import sys
from pathlib import Path

import aiohttp
import pytest

from tests.applications.stage import Stage


@pytest.fixture
async def stage(server, tmp_path):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True)) as http:
        with contextlib.ExitStack() as stack:
            stage = Stage(server.url, tmp_path, stack, http)
            yield stage
    print(stage.log.read_text())  # shown if the test failed


@pytest.fixture
def uwsgi():
    return str(Path(sys.executable).with_name("uwsgi"))
