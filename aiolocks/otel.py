"""OpenTelemetry spans and metrics: `aiolocks.Client(url, on_event=aiolocks.otel.Telemetry())`."""

import os
import time
import weakref
from collections.abc import Callable, Iterator
from functools import partial

from aiolocks.clock import now
from aiolocks.events import Reporter, Stage, reporting
from aiolocks.records import Event

try:
    from opentelemetry import metrics, trace
except ImportError as error:
    raise ImportError('aiolocks.otel needs the "otel" extra: pip install opentelemetry-api') from error

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Telemetry:
    """An `on_event` hook, for asynchronous and blocking clients. The providers default to the global ones.

    Each wait, however short, is a span `aiolocks.wait` under the caller's current span; re-entry is not a
    wait. It has the attributes `aiolocks.name`, `aiolocks.primitive`, `aiolocks.outcome` and, on a hold,
    `aiolocks.token`. Busy and cancelled are not errors; a wait that fails has that status, and `error.type`.

    | metric                   | is                    | aiolocks.outcome        |
    | aiolocks.wait.duration   | histogram, in seconds | grant, timeout, abandon |
    | aiolocks.hold.duration   | histogram, in seconds | release, loss           |
    | aiolocks.timeouts        | counter               |                         |
    | aiolocks.losses          | counter               |                         |
    | aiolocks.holds           | gauge                 |                         |
    | aiolocks.waiters         | gauge                 |                         |
    | aiolocks.hold.oldest_age | gauge, in seconds     |                         |

    Every metric has the label `aiolocks.primitive`, and the duration of a wait that failed has `error.type`.
    None has the name, which may be new each time. `group` is a function that makes one of a few groups from
    a name, for the label `aiolocks.group`.

    The gauges count what this process holds and awaits, through the clients that have this hook. Another
    hook may call this one, but must do so at once.

    >>> from aiolocks.otel import Telemetry
    >>> telemetry = Telemetry(group=lambda name: name.partition(":")[0])
    >>> async with aiolocks.Client("memory://", on_event=telemetry) as watched, watched.lock("order:42"):
    ...     pass
    """

    def __init__(
        self,
        *,
        group: Callable[[str], str] | None = None,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        if group is not None and not callable(group):
            raise TypeError(f"group must be a function of a lock's name, not {type(group).__name__}")
        self._group = group
        self._tracer = trace.get_tracer("aiolocks", tracer_provider=tracer_provider)
        meter = metrics.get_meter("aiolocks", meter_provider=meter_provider)
        self._waits, self._holds = (
            meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_BUCKETS)
            for name, description in (
                ("aiolocks.wait.duration", "Time from asking until getting in or giving up"),
                ("aiolocks.hold.duration", "Time from getting in until the release or the loss"),
            )
        )
        self._counters = {
            "timeout": meter.create_counter("aiolocks.timeouts", "{wait}", "Waits that found it busy"),
            "loss": meter.create_counter("aiolocks.losses", "{hold}", "Holds that were lost"),
        }
        self._gauges = _gauges.get(meter) or _gauges.setdefault(meter, _Gauges(meter))

    def __call__(self, event: Event) -> None:
        if not event.primitive:  # it is about a server
            return
        common = {"aiolocks.primitive": event.primitive}
        if self._group is not None:
            common["aiolocks.group"] = _exportable(str(self._group(event.name)))
        labels = {**common, "aiolocks.outcome": event.kind}
        if event.kind == "abandon" and event.reason != "CancelledError":
            labels["error.type"] = event.reason
        if event.kind in ("wait", "grant") and (request := reporting.get()) is not None:
            self._gauges.follow(request, common)
        if event.kind in ("grant", "timeout", "abandon"):
            self._waits.record(event.seconds, labels)
            self._trace(event, labels)
        elif event.kind in ("release", "loss"):
            self._holds.record(event.seconds, labels)
        if event.kind in self._counters:
            self._counters[event.kind].add(1, common)

    def _trace(self, event: Event, labels: dict[str, str]) -> None:
        # The span is made when the wait ends, since that is reported in the caller's context.
        ended = time.time_ns()
        span = self._tracer.start_span(
            "aiolocks.wait",
            attributes={**labels, "aiolocks.name": _exportable(event.name)},
            start_time=ended - int(event.seconds * 1e9),
        )
        if event.token is not None:
            span.set_attribute("aiolocks.token", event.token)
        if "error.type" in labels:
            span.set_status(trace.StatusCode.ERROR)
        span.end(ended)


def _exportable(text: str) -> str:
    """Exporters refuse lone surrogates."""
    return text.encode("utf-8", "backslashreplace").decode()


type Labels = tuple[tuple[str, str], ...]


class _Gauges:
    """Reads the requests themselves when it is asked, so no missed event can leave a count too high.

    An exporter asks in a thread of its own, so each table is copied, in one step, before it is read.
    """

    def __init__(self, meter: metrics.Meter) -> None:
        self._requests: dict[weakref.ref[Reporter], tuple[Labels, int]] = {}  # their labels and process
        self._series: set[Labels] = set()  # one that has been seen goes on, as 0
        for name, stage, measure, unit, description in (
            ("aiolocks.holds", Stage.HOLDING, len, "{hold}", "Holds that this process has now"),
            (
                "aiolocks.waiters",
                Stage.WAITING,
                len,
                "{wait}",
                "Callers in this process that are waiting now",
            ),
            ("aiolocks.hold.oldest_age", Stage.HOLDING, _greatest, "s", "Age of this process's oldest hold"),
        ):
            meter.create_observable_gauge(name, [partial(self._observe, stage, measure)], unit, description)

    def follow(self, request: Reporter, attributes: dict[str, str]) -> None:
        labels = tuple(attributes.items())
        self._series.add(labels)
        self._requests[weakref.ref(request, self._forget)] = labels, os.getpid()

    def _forget(self, reference: weakref.ref[Reporter]) -> None:
        self._requests.pop(reference, None)

    def _observe(
        self, stage: Stage, measure: Callable[[list[float]], float], _: metrics.CallbackOptions
    ) -> Iterator[metrics.Observation]:
        requests, moment, own = self._requests.copy(), now(), os.getpid()
        ages: dict[Labels, list[float]] = {labels: [] for labels in self._series.copy()}
        for reference, (labels, process) in requests.items():
            if process == own and (request := reference()) is not None and request.stage is stage:
                ages[labels].append(moment - request.since)
        return (metrics.Observation(measure(each), dict(labels)) for labels, each in ages.items())


def _greatest(ages: list[float]) -> float:
    return max(ages, default=0.0)


# A meter keeps only the first gauge of each name, so hooks that share one must share their gauges.
_gauges: weakref.WeakKeyDictionary[metrics.Meter, _Gauges] = weakref.WeakKeyDictionary()
