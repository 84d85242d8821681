"""OpenTelemetry spans and metrics: `aiolocks.Client(url, on_event=aiolocks.otel.Telemetry())`."""

from __future__ import annotations

import time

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

    | metric                 | is                    | aiolocks.outcome        |
    | aiolocks.wait.duration | histogram, in seconds | grant, timeout, abandon |
    | aiolocks.hold.duration | histogram, in seconds | release, loss           |
    | aiolocks.timeouts      | counter               |                         |
    | aiolocks.losses        | counter               |                         |

    Every metric has the label `aiolocks.primitive`. None has the name, which may be new each time.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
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

    def __call__(self, event: Event) -> None:
        primitive = {"aiolocks.primitive": event.primitive}
        labels = {**primitive, "aiolocks.outcome": event.kind}
        if event.kind in ("grant", "timeout", "abandon"):
            self._waits.record(event.seconds, labels)
            self._trace(event, labels)
        elif event.kind in ("release", "loss"):
            self._holds.record(event.seconds, labels)
        if event.kind in self._counters:
            self._counters[event.kind].add(1, primitive)

    def _trace(self, event: Event, labels: dict[str, str]) -> None:
        # The span is made when the wait ends, since that is reported in the caller's context.
        ended = time.time_ns()
        name = event.name.encode("utf-8", "backslashreplace").decode()  # exporters refuse lone surrogates
        span = self._tracer.start_span(
            "aiolocks.wait",
            attributes={**labels, "aiolocks.name": name},
            start_time=ended - int(event.seconds * 1e9),
        )
        if event.token is not None:
            span.set_attribute("aiolocks.token", event.token)
        if event.kind == "abandon" and event.reason != "CancelledError":
            span.set_attribute("error.type", event.reason)
            span.set_status(trace.StatusCode.ERROR)
        span.end(ended)
