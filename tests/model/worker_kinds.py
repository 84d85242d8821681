"""Models of the pool, rate limiter, once, barrier and partitions.

Each makes requests for its kind, and judges every step from what was stored before and after it.
"""

import collections
import math

from .stored import HELD, OFFERED

SECOND = 10**6


class Kind:
    """`run` is the `Run` that it is a part of."""

    script, weights = "ACQUIRE", [1]

    def __init__(self, run):
        self.run, self.asked = run, {}  # each claim's weight and limit

    def request(self, claim_id):
        self.asked[claim_id] = self.run.random.choice(self.weights), self.run.random.choice(self.limits)
        return self.asked[claim_id]

    def change(self):
        """Send one of the calls that only this kind has."""

    def could_be_granted(self, claim, resource):
        return False


class Pool(Kind):
    name, script = "Pa", "POOL_ACQUIRE"
    limits = ["".join(f"item000{n}," for n in items) for items in ("123", "123", "321", "1", "34", "45")]

    def __init__(self, run):
        super().__init__(run)
        self.grants, self.tokens = {}, collections.Counter()

    def could_be_granted(self, claim, resource):
        return not set(claim.limit.split(",")) <= set(resource.data.split(","))

    def judge(self, step):
        items = [claim.limit.partition(",")[0] for claim in step.after.granted()]
        assert len(set(items)) == len(items), "an item has two holders"
        assert sorted(items) == sorted(step.after.data.split(",")[:-1])
        for claim in step.newly_granted:
            item, index = claim.limit.split(",")
            assert self.asked[claim.id][1].split(",")[int(index)] == item and claim.token > self.tokens[item]
            self.tokens[item], self.grants[claim.id] = claim.token, f"{claim.token}:{index}"
            if claim.state == OFFERED:
                step.must_tell(claim.id, self.grants[claim.id])
        if step.script in (self.script, "REFRESH") and step.claim_id in step.granted:
            assert step.answer == self.grants[step.claim_id]


class Limiter(Kind):
    name, script, weights = "Ra", "LIMITER_ACQUIRE", [1, 1, 2, 3]

    def __init__(self, run):
        super().__init__(run)
        mixed = run.random.random() < 0.5
        self.limits = [f"6/{2 * SECOND}", *[f"4/{SECOND}", f"9/{4 * SECOND}"] * mixed]
        self.slack = (4 if mixed else 2) * SECOND / 256 + 1
        self.counted, self.seen, self.paused = {}, set(), 0  # a claim's weight, and when that stops counting

    def rate(self, claim_id):
        return int(self.asked[claim_id][1].partition("/")[0])

    def in_window(self, at):
        return sum(weight for weight, ends in self.counted.values() if ends > at)

    def change(self):
        self.run.pass_time(1)
        change = self.run.random.choice([("pause", SECOND // 2), ("reset",)])
        self.run.send("LIMITER", self.name, self.run.new_id(), *change)

    def could_be_granted(self, claim, resource):
        now, offered = self.run.now, sum(each.weight for each in resource.granted())
        room = self.rate(claim.id) - self.in_window(now - self.slack) - offered
        return now >= self.paused and claim.weight <= room

    def judge(self, step):
        now = self.run.now
        if step.script == "LIMITER" and not step.is_repeat and step.arguments[2] == "pause":
            self.paused = max(self.paused, now + step.arguments[3])
        elif step.script == "LIMITER" and not step.is_repeat:
            self.counted, self.paused = {}, 0
        elif step.script == "RELEASE":
            self.counted.pop(step.claim_id, None)

        taken = [each for each in self.asked.keys() - self.seen if step.receipts.get(each, "e")[0].isdigit()]
        for claim_id in taken:
            assert claim_id == step.claim_id, "permits were taken for a caller that had not asked just then"
            weight, limit = self.asked[claim_id]
            self.seen.add(claim_id)
            self.counted[claim_id] = weight, now + int(limit.partition("/")[2])
            step.check_order(claim_id)
        was_offered = {claim.id for claim in step.before.granted()}
        if admitted := {*taken, *(claim.id for claim in step.newly_granted)} - was_offered:
            promised = self.in_window(now) + sum(claim.weight for claim in step.after.granted())
            assert now >= self.paused and promised <= max(map(self.rate, admitted)), "the rate is exceeded"
        if step.script in (self.script, "REFRESH"):
            is_taken = step.receipts.get(step.claim_id, "e")[0].isdigit()
            assert (step.answer == 1 or str(step.answer).startswith("taken")) == is_taken
        self.judge_window(step)

    def judge_window(self, step):
        total, _, _, recent = (step.after.data or "0 0 0 ").split(" ")
        total, text = int(total), (step.value or "") + recent
        slots = [(int(text[at : at + 16]), int(text[at + 16 : at + 32])) for at in range(0, len(text), 32)]
        assert slots == sorted(slots) and total == sum(count for _, count in slots)
        for at in {self.run.now, *(ends - 1 for _, ends in self.counted.values() if ends > self.run.now)}:
            stored = sum(count for ends, count in slots if ends > at)
            assert self.in_window(at) <= stored <= self.in_window(at - self.slack)

        for claim in step.newly_granted:
            step.must_tell(claim.id, "in0")
        waiting, before = step.after.waiting(), step.before.waiting()
        if waiting and not step.after.granted() and waiting[0].id not in [each.id for each in before[:1]]:
            most, times = self.rate(waiting[0].id) - waiting[0].weight, [0, *(ends for ends, _ in slots)]
            due = min(at for at in times if sum(count for ends, count in slots if ends > at) <= most)
            step.must_tell(waiting[0].id, f"in{max(max(due, self.paused) - self.run.now, 1)}")


class Once(Kind):
    name, script, limits = "Oa", "ONCE_ACQUIRE", [1]

    def __init__(self, run):
        super().__init__(run)
        self.result, self.expires, self.replies = None, 0, {}

    def kept(self):
        return self.result if self.run.now < self.expires else None

    def change(self):
        run, request_id = self.run, self.run.new_id()
        keep = run.claim(granted=True), run.random.choice([SECOND, 20 * SECOND]), f"t{request_id} x"
        run.send("ONCE", self.name, request_id, *run.random.choice([keep, keep, ()]))

    def could_be_granted(self, claim, resource):
        return not resource.granted() or self.kept()

    def judge(self, step):
        if step.script == "ONCE" and not step.is_repeat:
            done, holder = bool(self.kept()), step.before.claims.get(step.arguments[2:] and step.arguments[2])
            if not step.arguments[2:]:
                self.result = None
            elif done := bool(holder and holder.state in (HELD, OFFERED) and holder.deadline > self.run.now):
                self.result, self.expires = step.arguments[4], self.run.now + step.arguments[3]
            self.replies[step.claim_id] = str(int(done))
        if step.script == "ONCE":
            assert step.answer == self.replies[step.claim_id]
        assert len(step.granted) <= 1 and not (step.newly_granted and self.kept())
        assert self.run.bucket.run("ONCE_READ", self.name, "-")[0] == self.kept()


class Barrier(Kind):
    name, script, limits = "Ba", "BARRIER_ACQUIRE", [3] * 10 + [1, 2]

    def __init__(self, run):
        super().__init__(run)
        self.outcomes = {}

    def change(self):
        run = self.run
        change = run.random.choice([(run.claim(), "leave")] * 3 + [(run.new_id(), "abort", "99 why")])
        run.send("BARRIER", self.name, *change)

    def judge(self, step):
        known = {
            each: step.receipts[each] for each in self.asked if step.receipts.get(each, "e")[0].isdigit()
        }
        ended = {each: outcome for each, outcome in known.items() if each not in self.outcomes}
        self.outcomes |= ended
        assert known.items() <= self.outcomes.items() and not step.granted
        present = [claim.id for claim in step.before.waiting() if self.run.is_alive(claim)]
        if step.script == "BARRIER" and step.arguments[2] == "abort" and not step.is_repeat:
            assert ended == dict.fromkeys(present, "99 why") and step.answer == str(int(bool(present)))
        elif ended:
            assert step.script == self.script and {self.asked[each][1] for each in ended} == {len(ended)}
            assert ended == {each: str(place) for place, each in enumerate([*present, step.claim_id], 1)}
        for claim_id in ended.keys() - {step.claim_id}:
            step.must_tell(claim_id, "in0")
        assert all(len(step.after.waiting()) < claim.limit for claim in step.after.waiting())
        if step.script in (self.script, "REFRESH") and step.claim_id in known:
            assert str(step.answer).removeprefix("taken") == known[step.claim_id].split()[0]
        self.run.reached["a round"] += bool(ended)


class Partitions(Kind):
    name, limits = "Ga", [10**9]

    def __init__(self, run):
        super().__init__(run)
        self.count = run.random.choice([1, 7, 16])

    def change(self):
        self.run.send("SHARES", self.name, self.run.claim(granted=True), self.count)

    def judge(self, step):
        before, after = _shares(step.before), _shares(step.after)
        if step.script != "SHARES":
            assert after in (before, {}) and (step.granted or not after)
        elif step.claim_id not in step.granted:
            assert step.answer is None
        else:
            live = {claim.id for claim in step.after.granted() if claim.deadline > self.run.now}
            assert after.keys() == (before.keys() | {step.claim_id}) & live
            assert set(step.answer.split(",")) - {""} == after[step.claim_id]
            assert sorted(int(n) for share in after.values() for n in share) == list(range(self.count))
            sizes = sorted(map(len, after.values()))
            assert sizes[-1] == math.ceil(self.count / len(after)) <= sizes[0] + 1
            had = sorted(len(before.get(worker, ())) for worker in after)
            stayed = sum(len(share & before.get(worker, set())) for worker, share in after.items())
            assert stayed == sum(map(min, had, sizes, strict=True)), "more partitions moved than had to"


def _shares(resource):
    pairs = (word.split("=") for word in resource.data.split()[3:])
    return {worker: set(share.split(",")) - {""} for worker, share in pairs}
