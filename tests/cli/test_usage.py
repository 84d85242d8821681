"""Where the command looks for Redis, and how it fails."""

import subprocess
import sys

import pytest

from tests.rig import Server
from tests.rig.host import HOST, reserved_port

EVERY = [["ls"], ["show", "a"], ["top"], ["release", "a"], ["run", "a", "--", "true"], ["doctor"]]


def one_line(result):
    assert result.out == "" and result.err.startswith("aiolocks: ") and result.err.count("\n") == 1, result
    return result.code, result.err


@pytest.fixture
def nowhere():
    with reserved_port() as port:
        yield f"redis://:hunter2@{HOST}:{port}"


@pytest.mark.parametrize("words", EVERY, ids=lambda words: words[0])
def test_there_is_no_default_address(here, words):
    code, message = one_line(here(*words))
    assert code == 2 and "--url" in message


def test_options_come_before_the_environment(here, monkeypatch, server, nowhere, config_file):
    monkeypatch.setenv("REDIS_URL", server.url)
    assert here("ls").code == 0
    monkeypatch.setenv("AIOLOCKS_URL", nowhere)
    assert here("ls").code == 69
    assert here("ls", "--url", server.url).code == 0
    assert "'other'" in here("ls", "--config", config_file(server), "--namespace", "other").err


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["ls"], 69, "refused the connection"),
        (["ls", "--config", "x.yaml"], 2, "not both"),
        (["ls", "--namespace", "a b"], 2, "whitespace"),
        (["ls", "--\x1b[2J"], 2, r"\x1b[2J"),
        (["show", "a", "redis://:hunter2@host?password=hunter2"], 2, "unexpected extra argument"),
        (["run", "a"], 2, "COMMAND"),
        (["run", "", "--", "true"], 2, "must not be empty"),
        (["run", "--wait", "nan", "a", "--", "true"], 2, "'--wait': 'nan' is not a length of time"),
        (["run", "--wait", "-1", "a", "--", "true"], 2, "'--wait': '-1' is not a length of time"),
        (["run", "--wait", "0", "--at-least", "9999d", "a", "--", "true"], 2, "--at-least must be"),
        (["run", "--permits", "0", "a", "--", "true"], 2, "permits must be"),
        (["run", "--at-least", "5", "a", "--", "true"], 2, "needs --wait"),
        (["run", "--at-least", "5", "--permits", "2", "a", "--", "true"], 2, "--permits"),
        (["run", "a", "--", "no-such-program"], 127, "not found"),
        (["run", "a", "--", __file__], 126, "Permission denied"),
    ],
)
def test_an_error_is_one_line_that_names_its_cause(here, nowhere, words, code, cause):
    got, message = one_line(here(words[0], "--url", nowhere, *words[1:]))
    assert got == code and cause in message and "hunter2" not in message


def test_a_target_that_cannot_serve_is_a_configuration_error(here, start, tmp_path):
    guarded = start(Server("--maxmemory", "50mb", "--maxmemory-policy", "allkeys-lru", password="right"))
    for option, target, cause in [
        ("--url", "memory://", "one process"),
        ("--url", "localhost", "scheme"),
        ("--config", tmp_path / "absent.yaml", "absent.yaml"),
        ("--url", guarded.url.replace("right", "hunter2"), "refused the login"),
        ("--url", guarded.url, "pass --allow-eviction"),
    ]:
        code, message = one_line(here("ls", option, target))
        assert code == 78 and cause in message and "hunter2" not in message
    assert here("ls", "--url", guarded.url, "--allow-eviction").code == 0


def test_a_missing_extra_is_named_with_the_command_that_installs_it():
    program = "import sys; sys.modules['rich'] = None; from aiolocks.cli import main; main()"
    ended = subprocess.run([sys.executable, "-c", program, "ls"], capture_output=True, text=True)
    assert ended.returncode == 1
    assert ended.stderr == 'aiolocks: the command needs the "cli" extra: pip install click rich\n'
