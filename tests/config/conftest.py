import pytest
import trustme

from aiolocks.config import load_file
from aiolocks.errors import ConfigError

SECRET = "hunter2"


def assert_keeps_secret(error):
    while error is not None:
        assert SECRET not in f"{error} {error!r} {vars(error)}"
        error = error.__cause__ or error.__context__


def refusal(function, argument):
    """The message of the ConfigError that the call raises, which must not give the password away."""
    with pytest.raises(ConfigError) as caught:
        function(argument)
    assert_keeps_secret(caught.value)
    return str(caught.value)


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, name="redisson.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_file(tmp_path / name)

    return write_and_load


@pytest.fixture
def pem(tmp_path):
    path = tmp_path / "my ca.pem"
    trustme.CA().cert_pem.write_to_path(path)
    return str(path)
