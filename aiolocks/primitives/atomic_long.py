"""A shared 64-bit counter."""

from aiolocks import arguments
from aiolocks.awaitables import answer
from aiolocks.primitives.stored import Stored
from aiolocks.protocol import counters, inspection, layout


def _long(value: int, what: str) -> int:
    return arguments.integer(value, what, -(2**63), 2**63 - 1)


class AtomicLong(Stored):
    """A shared counter, exact in 64 bits, and 0 until it is set. Make one with `client.atomic_long`.

    A change takes effect once, even if the client has to send it again. After an UnavailableError, it may or
    may not have been made. A number outside the signed 64-bit range raises ValueError.

    >>> orders = client.atomic_long("orders")
    >>> await orders.add(), await orders.add()
    (1, 2)
    """

    _kind = layout.COUNTER

    async def get(self) -> int:
        """Its value, which is 0 if it was never set.

        >>> await client.atomic_long("orders").get()
        0
        """
        return (await self._run(inspection.info(self._field))).value or 0

    async def set(self, value: int) -> None:
        """Give it this `value`, whatever it had.

        >>> await client.atomic_long("orders").set(1000)
        >>> await client.atomic_long("orders").get()
        1000
        """
        await self._run(counters.assign(self._field, _long(value, "value")))

    async def add(self, amount: int = 1) -> int:
        """Add `amount`, which may be negative, and give the new value.

        Raises ValueError, and changes nothing, if the sum would overflow.

        >>> await client.atomic_long("stock").add(-3)
        -3
        """
        return await self._run(counters.add(self._field, _long(amount, "amount")))

    @answer
    async def compare_and_set(self, expected: int, value: int) -> bool:
        """Set it to `value` if it is `expected`, in one step, and say whether it was.

        >>> version = client.atomic_long("version")
        >>> await version.compare_and_set(0, 1), await version.compare_and_set(0, 2)
        (True, False)
        """
        swap = counters.compare_and_set(self._field, _long(expected, "expected"), _long(value, "value"))
        return await self._run(swap)

    @answer
    async def delete(self) -> bool:
        """Forget it, so that it reads 0 again, and say whether it had been set.

        >>> orders = client.atomic_long("orders")
        >>> await orders.set(7)
        >>> await orders.delete(), await orders.get()
        (True, 0)
        """
        return await self._run(counters.delete(self._field))
