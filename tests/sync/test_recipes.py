import inspect

import pytest

import aiolocks
from aiolocks import sync


def test_with_lock_names_the_lock_from_the_arguments(client, elsewhere):
    @client.with_lock("refund:{order}", wait=0)
    def refund(order, again=False):
        """Pay back."""
        return client.lock(f"refund:{order}").owned(), again and elsewhere(refund, order).exception()

    owned, duplicate = refund(7, again=True)
    assert owned
    assert isinstance(duplicate, aiolocks.LockTimeoutError)
    assert not client.lock("refund:7").locked()
    assert (list(inspect.signature(refund).parameters), refund.__doc__) == (["order", "again"], "Pay back.")


def test_with_lock_refuses_what_it_cannot_guard(client):
    async def coroutine(): ...

    def generator():
        yield

    with pytest.raises(TypeError, match="plain `def`"):
        client.with_lock("a")(coroutine)
    with pytest.raises(TypeError, match="generator"):
        client.with_lock("a")(generator)
    with pytest.raises(ValueError, match="missing"):
        client.with_lock("{missing}")(lambda order: None)
    with pytest.raises(ValueError, match="lease"):
        client.with_lock("a", lease=-1)


def test_a_leader_campaigns_again_after_a_loss(client):
    tokens = []

    def run(result):
        hold = client.lock("leader").hold
        tokens.append(hold.token)
        if len(tokens) == 1:
            client.lock("leader").force_release()
            hold.wait_lost()
        hold.check()
        return result

    assert client.lead("leader", run, "done") == "done"
    assert tokens[0] < tokens[1]
    assert not client.lock("leader").locked()


def test_a_leader_ends_with_an_error_of_its_own(client):
    def run():
        raise aiolocks.UnavailableError("another server")

    with pytest.raises(aiolocks.UnavailableError, match="another server"):
        client.lead("leader", run)
    assert not client.lock("leader").locked()


def test_lead_refuses_a_function_whose_body_would_run_later(client):
    async def coroutine(): ...

    with pytest.raises(TypeError, match="plain `def`"):
        client.lead("leader", coroutine)


def test_scan_lists_what_matches(client):
    client.atomic_long("order:count").set(3)
    with client.lock("order:1"), client.lock("other"):
        assert {info.name for info in client.scan("order:*")} == {"order:1", "order:count"}


def test_a_client_is_made_from_a_file(client, tmp_path):
    client.config.to_yaml(tmp_path / "redisson.yaml")
    loaded = sync.Client.from_config(
        tmp_path / "redisson.yaml", namespace=client.config.namespace, restart_grace=0
    )
    with loaded, loaded.lock("a"):
        assert client.lock("a").locked()


def test_with_lock_needs_no_annotation_to_be_defined(client):
    @client.with_lock("order:{order}")
    def refund(order: int, amount: OnlyForTypeCheckers):  # noqa: F821
        return client.lock("order:42").owned()

    assert refund(42, 1) is True
