from types import SimpleNamespace

import pytest

from aiolocks.claims.sender import ScriptSender
from aiolocks.protocol import layout
from tests.claims.test_claim import World


@pytest.mark.parametrize("before_entry", [False, True])
def test_a_confirmation_is_written_at_once_if_its_caller_will_not_wait_for_it(before_entry):
    sent = []
    router = SimpleNamespace(keys=layout.bucket_keys("n"), send=lambda _, at_once=False: sent.append(at_once))

    ScriptSender(router, calls=None).confirm(World().waiting_claim(), before_entry)

    assert sent == [not before_entry]
