"""Each test runs in a folder of its own, with this checkout's package and command, and with no network."""

import logging
import os
import socket
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMANDS = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "release")
# The GPU stays hidden unless the tests are asked to use it.
os.environ |= {} if os.environ.get("TESTS_DEVICE") == "cuda" else {"CUDA_VISIBLE_DEVICES": ""}
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "PYTHONDONTWRITEBYTECODE": "1"}
os.environ |= {"PATH": f"{COMMANDS}:{os.environ['PATH']}", "PYTHONPATH": f"{ROOT}/python:{ROOT}/tests/python"}
os.environ["LEANBURN_DIR"] = "results"
for name in ("LEANBURN_STORE", "RANK", "WORLD_SIZE"):
    os.environ.pop(name, None)
sys.path.insert(0, str(ROOT / "python"))
sys.dont_write_bytecode = True
logging.disable(logging.WARNING)
pytest.register_assert_rewrite("helpers")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        monkeypatch.setenv("MASTER_PORT", str(unused.getsockname()[1]))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks its library, in place of a skip")


def failed_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips") and "this version" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", str(report.longrepr)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return failed_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return failed_if_skipped((yield), collector.config)
