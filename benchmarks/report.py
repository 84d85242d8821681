"""Races and checks, run and printed one at a time, and kept as plain data for the JSON file."""

import collections
from dataclasses import asdict, replace

from .workloads import Target

COLUMNS = ("cycles/s", "p50 ms", "p99 ms", "worst ms", "Redis us")
VERDICTS = {True: "met", False: "MISSED"}


def _reason(error):
    return str(error).strip() or type(error).__name__


def _median(runs):
    """The median run by rate, with the overlaps of all."""
    middle = sorted(runs, key=lambda run: run.rate)[len(runs) // 2]
    return replace(middle, overlaps=sum(run.overlaps for run in runs))


class Report:
    def __init__(self, track, seconds, repeats):
        self.rows, self.checks, self.problems = [], [], []
        self._track, self._seconds, self._repeats = track, seconds, repeats

    async def _time(self, contenders, shape):
        """Each contender's runs, or its error. They take turns, for the machine's speed drifts."""
        runs, errors = collections.defaultdict(list), {}
        for contender in contenders * self._repeats:
            if contender not in errors:
                try:
                    runs[contender].append(await self._track.race(contender, shape, self._seconds))
                except Exception as error:
                    errors[contender] = _reason(error)
        return {contender: runs[contender] for contender in contenders if contender not in errors}, errors

    async def race(self, row):
        print(f"\n{row.name}: {row.shape}")
        print(" " * 28 + "".join(f"{column:>10}" for column in COLUMNS) + "  exclusion")
        contenders = (*row.ours, *row.peers)
        runs, errors = await self._time(contenders, row.shape)
        results = {contender: _median(its_runs) for contender, its_runs in runs.items()}
        for contender in contenders:
            self._print_result(row, contender, results.get(contender), errors.get(contender))
        ratios = []
        # A ratio to the best peer means nothing while a peer is missing.
        if set(row.peers) <= set(results):
            targets = row.targets or (Target(None),)
            ratios = [self._compare(row, o, t, results) for o in row.ours if o in results for t in targets]
        self.rows.append(
            {
                "name": row.name,
                "workload": str(row.shape),
                "shape": asdict(row.shape),
                "ours": row.ours,
                "results": {contender: asdict(result) for contender, result in results.items()},
                "rates": {name: [run.rate for run in runs[name]] for name in results},
                "ratios": ratios,
                "errors": errors,
            }
        )

    def _print_result(self, row, contender, result, error):
        if result is None:
            cause = error.splitlines()[-1]
            print(f"  {contender:26}FAILED: {cause}")
            self.problems.append(f"{row.name}: {contender} failed: {cause}")
            return
        waits = "".join(f"{wait * 1000:10.2f}" for wait in (result.p50, result.p99, result.worst))
        exclusion = f"BROKEN {result.overlaps} times" if result.overlaps else "kept"
        print(f"  {contender:26}{result.rate:10,.0f}{waits}{result.redis_cpu * 1e6:10.1f}  {exclusion}")
        if result.overlaps:
            self.problems.append(f"{row.name}: {contender} broke exclusion")

    def _compare(self, row, ours, target, results):
        values = {contender: getattr(result, target.measure) for contender, result in results.items()}
        more_is_better = target.measure == "rate"
        peer = (max if more_is_better else min)(target.peers or row.peers, key=values.get)
        ratio = values[ours] / values[peer] if values[peer] else None
        line = (
            f"{ours}: {ratio:.2f}x the {target.measure} of {peer}" if values[peer] else f"{peer} stood still"
        )
        met = None
        if target.ratio:
            met = ratio is not None and (ratio >= target.ratio if more_is_better else ratio <= target.ratio)
            line += f"; target {target.ratio:g}x {VERDICTS[met]}"
            if not met:
                self.problems.append(f"{row.name}: {line}")
        print(f"  -> {line}")
        figures = {"measure": target.measure, "ratio": ratio, "target": target.ratio, "met": met}
        return {"ours": ours, "peer": peer, **figures}

    async def check(self, name, check):
        print(f"\n{name}")
        try:
            figures = await check(self._track)
        except Exception as error:
            print(f"  FAILED: {_reason(error)}")
            self.problems.append(f"{name} failed: {_reason(error).splitlines()[-1]}")
            self.checks.append({"name": name, "figures": [], "error": _reason(error)})
            return
        for figure in figures:
            verdict = "" if figure.limit is None else f"  limit {figure.limit:g} {VERDICTS[figure.met]}"
            print(f"  {figure.name:40}{figure.value:10,.2f}{verdict}")
            if not figure.met:
                self.problems.append(f"{name}: {figure.name} is {figure.value:,.2f};{verdict[1:]}")
        self.checks.append({"name": name, "figures": [asdict(f) | {"met": f.met} for f in figures]})
