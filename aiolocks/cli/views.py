"""Records as text for a terminal. Everything that came from Redis passes through `printable`."""

import math
import sys
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Final

import click
from rich.cells import cell_len, set_cell_size
from rich.console import Console, Group, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from aiolocks.cli.doctor import Finding
from aiolocks.records import Holder, Info

_RIGHT: Final = {"HELD", "WAITING", "AGE", "LEFT", "PERMITS", "VALUE"}
# These give way, in this order, down to these widths.
_ELASTIC: Final = {"LABEL": 12, "HOLDER": 18, "WAITS FOR": 12, "NAME": 12}
_GAP: Final = 2  # between columns
_UNLIMITED: Final = 1_000_000  # a width that no line reaches
_KINDS: Final = {"counting_semaphore": "counting", "atomic_long": "counter", "rate_limiter": "limiter"}
_VALUES: Final = {
    "semaphore": "limit", "counting_semaphore": "free", "latch": "count", "rate_limiter": "used",
    "once": "bytes", "partitions": "count", "barrier": "parties",
}  # fmt: skip
_COLOURS: Final = {"ok": "green", "warn": "yellow", "fail": "bold red"}

type Waits = Mapping[str, Sequence[str]]  # by a holder's id, the locks that it is waiting for


def printable(text: str) -> str:
    """Spell out control, direction and invisible characters, so that none takes effect."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def in_our_terms(message: str) -> str:
    return message.replace("pass allow_eviction=True", "pass --allow-eviction")


def width() -> int | None:
    """The terminal's width, or None if the output goes elsewhere and must be whole."""
    return Console().width if sys.stdout.isatty() else None


def plain(view: RenderableType) -> str:
    """A view as text with no style, in which no line is wrapped or cut."""
    console = Console(width=_UNLIMITED, height=1, color_system=None)
    with console.capture() as captured:
        console.print(view)
    return "\n".join(line.rstrip(" ") for line in captured.get().splitlines())


def write(view: RenderableType) -> None:
    if sys.stdout.isatty():
        Console().print(view)
    else:
        click.echo(plain(view))


def duration(seconds: float) -> str:
    if seconds == math.inf:
        return "for ever"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s"
    hours, rest = divmod(minutes, 60)
    return f"{hours}h{rest:02}m" if hours < 24 else f"{hours // 24}d{hours % 24:02}h"


def _who(holder: Holder) -> str:
    return f"{holder.host}:{holder.pid} {holder.task}" if holder.pid else f"{holder.host} {holder.id}"


def _shortened(name: str, room: int) -> str:
    """Leave out the middle, since names mostly differ at their ends."""
    if cell_len(name) <= room:
        return name
    tail = set_cell_size(name[::-1], room // 2)[::-1]
    return set_cell_size(name, room - cell_len(tail) - 1) + "…" + tail


def _table(rows: Sequence[tuple[str, dict[str, str]]], limit: int | None = None) -> Table:
    """One line for each (style, cells by title), within `limit`. A column with nothing in it is left out."""
    titles = [title for title in rows[0][1] if any(cells[title] for _, cells in rows)]
    widths = {t: max(len(t), *(cell_len(printable(cells[t])) for _, cells in rows)) for t in titles}
    for title, least in _ELASTIC.items():
        if limit is not None and title in widths:
            excess = max(sum(widths.values()) + _GAP * (len(titles) - 1) - limit, 0)
            widths[title] = max(widths[title] - excess, min(widths[title], least))

    table = Table(box=None, pad_edge=False, header_style="bold")
    for title, room in widths.items():
        justify: JustifyMethod = "right" if title in _RIGHT else "left"
        if "WHO" in widths and title in ("WHO", "WAITS FOR", "LABEL"):  # so that ids and tokens stay whole
            table.add_column(title, overflow="fold")
        else:
            table.add_column(title, justify=justify, width=room, no_wrap=True)
    for style, cells in rows:
        texts = {title: printable(cells[title]) for title in titles}
        for title in texts.keys() & {"NAME", "WAITS FOR"} if "NAME" in texts else ():
            texts[title] = _shortened(texts[title], widths[title])
        table.add_row(*map(Text, texts.values()), style=style)  # as Text, so that nothing is read as markup
    return table


def _wanted(holders: Sequence[Holder], waits: Waits | None) -> str:
    return ", ".join(sorted({name for holder in holders for name in (waits or {}).get(holder.id, ())}))


def listing(infos: Sequence[Info], limit: int | None, waits: Waits | None = None) -> Table:
    """A line for each name, with its oldest holder."""

    def row(info: Info) -> tuple[str, dict[str, str]]:
        oldest = max(info.holders, key=lambda holder: holder.age, default=None)
        return "yellow" if info.waiter_count else "", {
            "NAME": info.name,
            "KIND": "read lock" if oldest and oldest.shared else _KINDS.get(info.kind, info.kind),
            "HELD": str(info.holder_count or "-"),
            "WAITING": str(info.waiter_count or "-"),
            "AGE": duration(oldest.age) if oldest else "",
            "HOLDER": _who(oldest) if oldest else _value(info),
            "WAITS FOR": _wanted(info.holders, waits),
            "LABEL": oldest.label if oldest else "",
        }

    return _table([row(info) for info in infos], limit)


def _value(info: Info) -> str:
    return "" if info.value is None else f"({_VALUES.get(info.kind, 'value')} {info.value})"


def details(infos: Sequence[Info], waits: Waits | None = None) -> Group:
    """Every holder and waiter of each name. Nothing is cut short."""

    def row(info: Info, holder: Holder) -> tuple[str, dict[str, str]]:
        held = holder.token is not None
        holds, queues = ("reads", "waits to read") if holder.shared else ("holds", "waits")
        return "" if held else "yellow", {
            "STATE": holds if held else queues,
            "PERMITS": str(holder.permits) if info.kind.endswith(("semaphore", "limiter")) else "",
            "AGE": duration(holder.age) if holder.pid else "",
            "LEFT": duration(holder.remaining) if held else "",
            "TOKEN": str(holder.token) if holder.token and info.kind in ("lock", "pool") else "",
            "ID": holder.id if held and info.kind == "semaphore" else "",
            "WHO": _who(holder),
            "WAITS FOR": _wanted([holder], waits),
            "LABEL": holder.label,
        }

    parts: list[RenderableType] = []
    for info in infos:
        claims, count = info.holders + info.waiters, info.holder_count + info.waiter_count
        summary = f"{info.kind} {_value(info)}".rstrip()
        if claims:
            summary += f", {info.holder_count} holding, {info.waiter_count} waiting"
        parts += [Text(), Text.assemble((printable(info.name), "bold"), f": {summary}")]
        if claims:
            parts.append(_table([row(info, holder) for holder in claims]))
        if count > len(claims):
            parts.append(Text(f"and {count - len(claims)} more"))
    return Group(*parts[1:])


def report(findings: Sequence[Finding]) -> Group:
    parts: list[RenderableType] = []
    for server, group in groupby(findings, lambda finding: finding.server):
        table = Table.grid()
        table.add_column(width=8)
        table.add_column(overflow="fold")
        for _, level, message in group:
            table.add_row(Text(f"  {level}", _COLOURS[level]), Text(printable(in_our_terms(message))))
        parts += [Text(printable(server), "bold"), table]
    levels = [finding.level for finding in findings]
    return Group(*parts, Text(f"{levels.count('fail')} to fix, {levels.count('warn')} to consider"))
