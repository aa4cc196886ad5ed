import re
import subprocess
import sys
from pathlib import Path

TESTS = """
import asyncio, pytest

@pytest.fixture
async def tidy():
    task = asyncio.create_task(asyncio.sleep(60))
    yield
    task.cancel()

async def test_tidy(tidy):
    pass

async def test_leaky():
    asyncio.create_task(asyncio.sleep(60), name="forgotten")
"""


def test_a_leaked_task_fails_its_test_and_is_named(tmp_path, request):
    assert request.config.pluginmanager.has_plugin("tests.leaked_tasks")
    (tmp_path / "test_it.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.leaked_tasks", "--asyncio-mode", "auto", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert re.findall(r"ERROR at teardown of (\w+)", done.stdout) == ["test_leaky"]
    assert (done.returncode, "name='forgotten'" in done.stdout) == (1, True)
