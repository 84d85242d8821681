"""The frozen records that aiolocks hands to its users."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "lock", "semaphore", "counting_semaphore", "latch", "atomic_long",
    "rate_limiter", "pool", "once", "partitions", "barrier",
]  # fmt: skip
EventKind = Literal[
    "wait",
    "grant",
    "timeout",
    "abandon",
    "release",
    "loss",
    "deadlock",
    "disconnect",
    "reconnect",
    "data_lost",
]


@dataclass(frozen=True, slots=True)
class Holder:
    """One request for a primitive, held or waiting, as `Info` and LockTimeoutError list them.

    `host`, `pid`, `task` and `label` say who made it. `age` is the seconds since it was granted or began to
    wait, and `remaining` the seconds until it lapses unless renewed. `token` is None while it waits.
    `permits` is 1 on a lock, and `shared` is true for a read lock.

    For a holder that is another library, `host` names the library, `id` is its own name for the holder, and
    `pid`, `age` and `token` are 0. `remaining` is infinite if its lock has no TTL.
    """

    id: str
    host: str
    pid: int
    task: str
    age: float  # since it was granted, or since it began to wait
    remaining: float  # until it lapses, unless it is renewed
    token: int | None  # None while it waits
    permits: int  # 1 on a lock
    shared: bool  # a read lock
    label: str = ""  # exactly as it was given

    def describe(self) -> str:
        """Who it is, in one line for a log or an error. Its texts are quoted, so none can forge a line.

        >>> async with client.lock("order:42", label="refund"):
        ...     print((await client.lock("order:42").info()).holders[0].describe())
        '...' pid ... task ... label 'refund'
        """
        if not self.pid:
            return f"{self.host} {self.id!r}" if self.id else self.host
        label = f" label {self.label!r}" if self.label else ""
        return f"{self.host!r} pid {self.pid} task {self.task!r}{label}"


@dataclass(frozen=True, slots=True)
class Info:
    """What Redis knows about one name.

    `holders` and `waiters` stop at 100 entries each; `holder_count` and `waiter_count` do not. Within about
    2 s, `waiter_count` also includes the callers who stand in line inside a client, and are not in `waiters`.
    `value` is a semaphore's limit if one is stored or in use, a counting semaphore's free permits,
    a latch's count, a counter's value, the permits in a rate limiter's window, the bytes of a once's
    kept result, the number of partitions, or a barrier's parties.
    """

    name: str
    kind: Kind
    holders: tuple[Holder, ...] = ()
    waiters: tuple[Holder, ...] = ()
    holder_count: int = 0
    waiter_count: int = 0
    value: int | None = None


@dataclass(frozen=True, slots=True)
class Event:
    """What `on_event` is called with.

    | kind      | when                                              | seconds     |
    | wait      | a request found it busy and joined a queue        | 0           |
    | grant     | the caller got in (re-entry is not reported)      | spent waiting |
    | timeout   | it was busy for the whole `wait`                  | spent waiting |
    | abandon   | a request was cancelled or failed                 | spent waiting |
    | release   | a hold ended well                                 | spent holding |
    | loss      | a hold was lost                                   | spent holding |
    | deadlock  | this waiter gives way; `reason` is the cycle      | spent waiting |
    | disconnect | a server could no longer be used; `name` is the server | |
    | reconnect | it can be used again | spent without it |
    | data_lost | its data was found lost or replaced, as by a restart, failover or flush | |

    grant, timeout and abandon are reported in the caller's task and context; wait, release and loss in a
    copy of that context.
    """

    kind: EventKind
    name: str
    primitive: str = ""  # "lock", "fair_lock", "read_lock", "semaphore", ...
    seconds: float = 0.0
    token: int | None = None
    reason: str = ""
