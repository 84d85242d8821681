"""The model of a latch: a count, and a queue whose limit is the token of its last ending."""

import itertools

from .queues import Queue

REMEMBERED = 7  # runs of equal endings that a waiter can look back over


class Latch(Queue):
    def __init__(self, model):
        super().__init__(model, "T")
        self.forget()

    def forget(self):
        self.state, self.count, self.keys, self.endings = "unset", 0, set(), []
        self.limit, self.expires = None, 0

    def read(self, reply, since=None):
        since = self.limit if since is None else since
        outcomes = [outcome for token, outcome in self.endings if token >= since]
        allowed = outcomes[:1] or [None]
        if len(list(itertools.groupby(outcomes))) > REMEMBERED:
            allowed.append("forgotten")
        assert reply[:3] == [self.state, self.count, self.limit or 0]
        assert reply[3] in allowed

    def change(self, seen, change, value=None):
        """Give the reply that is due."""

        def finish(state, outcome):
            self.state, self.limit = state, self.issue(seen.limit)
            self.endings.append((self.limit, outcome))

        was = self.state
        if change == "arm" and was != "armed":
            self.state, self.count, self.keys = "armed", value, set()
        elif change == "abort" and was in ("armed", "unset"):
            finish("aborted", f"aborted={value}")
        elif change == "delete" and (was != "unset" or self.waiting()):
            self.count = 0
            finish("unset", "deleted")
        elif change == "down" and was == "armed" and value not in self.keys:
            self.count -= 1
            self.keys |= {value} - {None}
        result = was != "armed" if change == "arm" else was != self.state
        if self.state == "armed" and not self.count:
            finish("open", "open")
        if change == "down":
            return "unset" if was == "unset" else str(self.count)
        return str(int(result))
