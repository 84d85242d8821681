import asyncio

import pytest

from aiolocks import ClosedError, ConfigError, LockLostError, UnavailableError
from tests.primitives.scene import queued, standing
from tests.rig import Server, soon, until


class Office:
    """Records who leads. A term lasts until `resign` is given its result."""

    def __init__(self):
        self.leaders, self.terms, self.resign = [], [], asyncio.Queue()

    def term_of(self, host):
        async def run():
            self.leaders.append(host)
            self.terms.append(host)
            try:
                return await self.resign.get()
            finally:
                self.leaders.remove(host)

        return run


@pytest.fixture
def office():
    return Office()


async def test_one_leads_at_a_time_and_ends_as_its_function_ends(backend, connect, background, office):
    client = connect()
    first = background(client.lead("scheduler", office.term_of("first")))
    await until(lambda: office.leaders)
    second = background(connect().lead("scheduler", office.term_of("second")))
    await queued(client.lock("scheduler"))
    assert office.leaders == ["first"]

    office.resign.put_nowait("done")
    assert await soon(first) == "done"
    await until(lambda: office.leaders == ["second"])
    second.cancel()
    await asyncio.wait([second])
    await until(lambda: client.lock("scheduler").try_lock())


@pytest.mark.parametrize("kind", [KeyError, UnavailableError, LockLostError])
async def test_an_error_of_the_functions_own_ends_it(basic_backend, connect, kind):
    client, error = connect(), kind("mine")

    async def run():
        raise error

    with pytest.raises(kind) as raised:
        await soon(client.lead("scheduler", run))
    assert raised.value is error
    assert await standing(client.lock("scheduler")) == (0, 0)


async def test_after_a_loss_it_is_stopped_and_campaigns_again(basic_backend, connect, background, office):
    client = connect()
    leading = background(client.lead("scheduler", office.term_of("me")))
    await until(lambda: office.leaders)
    await connect().lock("scheduler").force_release()
    await until(lambda: office.terms == ["me", "me"])
    assert office.leaders == ["me"]
    office.resign.put_nowait("done")
    assert await soon(leading) == "done"


async def test_one_that_is_cut_off_stops_before_the_next_starts(proxy, connect, background, office, caplog):
    cut_off, overlapped = connect(proxy, watchdog_lease=1, outage_timeout=0.5), []

    async def take_over():
        overlapped.extend(office.leaders)

    background(cut_off.lead("scheduler", office.term_of("cut off")))
    await until(lambda: office.leaders)
    with proxy.silence():
        await soon(connect().lead("scheduler", take_over))
        await until(lambda: "no usable answer" in caplog.text)
    assert overlapped == []
    await until(lambda: office.leaders)


async def test_it_waits_for_a_server_that_is_not_yet_up(own_server, connect, background, office, caplog):
    own_server.kill()
    background(connect().lead("scheduler", office.term_of("me")))
    await until(lambda: "Cannot connect" in caplog.text)
    own_server.start()
    await until(lambda: office.leaders)


async def test_closing_ends_a_leader_and_a_candidate(basic_backend, connect, background, office):
    client = connect()
    tasks = [background(client.lead("scheduler", office.term_of(host))) for host in "ab"]
    await queued(client.lock("scheduler"))
    await client.aclose()
    for task in tasks:
        with pytest.raises(ClosedError):
            await soon(task)
    assert (office.terms, office.leaders) == (["a"], [])


async def test_a_refused_login_ends_it(start, connect, office):
    server = start(Server(password="secret"))
    with pytest.raises(ConfigError):
        await soon(connect(f"redis://{server.host}:{server.port}").lead("scheduler", office.term_of("me")))


async def test_a_coroutine_in_place_of_a_function_is_refused(connect, office):
    coroutine = office.term_of("me")()
    with pytest.raises(TypeError, match="function"):
        await connect("memory://").lead("scheduler", coroutine)
    coroutine.close()
