"""Records as text for a terminal. Everything that came from Redis passes through `printable`."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import Final

import click
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from aiolocks.cli.doctor import Finding
from aiolocks.records import Holder, Info

_RIGHT: Final = {"HELD", "WAITING", "AGE", "LEFT", "PERMITS", "VALUE"}
_ELASTIC: Final = {"HOLDER": 22, "NAME": 12}  # these give way, in this order, down to these widths
_KINDS: Final = {"counting_semaphore": "counting", "atomic_long": "counter"}
_VALUES: Final = {"semaphore": "limit", "counting_semaphore": "free", "latch": "count"}
_COLOURS: Final = {"ok": "green", "warn": "yellow", "fail": "bold red"}


def printable(text: str) -> str:
    """Spell out control, direction and invisible characters, so that none takes effect."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def in_our_terms(message: str) -> str:
    return message.replace("pass allow_eviction=True", "pass --allow-eviction")


def width() -> int | None:
    """The terminal's width, or None if the output goes elsewhere and must be whole."""
    return Console().width if sys.stdout.isatty() else None


def write(text: Text) -> None:
    if sys.stdout.isatty():
        Console().print(text, soft_wrap=True)
    else:
        click.echo(text.plain)


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s"
    hours, rest = divmod(minutes, 60)
    return f"{hours}h{rest:02}m" if hours < 24 else f"{hours // 24}d{hours % 24:02}h"


def _who(holder: Holder) -> str:
    return f"{holder.host}:{holder.pid} {holder.task}"


def _fit(cell: str, room: int, title: str) -> str:
    if cell_len(cell) > room:  # names mostly differ at their ends
        tail = set_cell_size(cell[::-1], room // 2)[::-1] if title == "NAME" else ""
        return set_cell_size(cell, room - cell_len(tail) - 1) + "…" + tail
    padding = " " * (room - cell_len(cell))
    return padding + cell if title in _RIGHT else cell + padding


def _table(rows: Sequence[tuple[str, dict[str, str]]], limit: int | None = None) -> Text:
    """One line for each (style, cells by title), within `limit`. A column with nothing in it is left out."""
    titles = [title for title in rows[0][1] if any(cells[title] for _, cells in rows)]
    lines = [("bold", titles), *((style, [printable(cells[t]) for t in titles]) for style, cells in rows)]
    widths = {title: max(cell_len(line[i]) for _, line in lines) for i, title in enumerate(titles)}
    for title, least in _ELASTIC.items():
        if limit is not None and title in widths:
            excess = max(sum(widths.values()) + 2 * (len(titles) - 1) - limit, 0)
            widths[title] = max(widths[title] - excess, min(widths[title], least))
    return Text("\n").join(
        Text("  ".join(map(_fit, line, widths.values(), titles)).rstrip(), style) for style, line in lines
    )


def listing(infos: Sequence[Info], limit: int | None) -> Text:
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
        }

    return _table([row(info) for info in infos], limit)


def _value(info: Info) -> str:
    return "" if info.value is None else f"({_VALUES.get(info.kind, 'value')} {info.value})"


def details(infos: Sequence[Info]) -> Text:
    """Every holder and waiter of each name. Nothing is cut short."""

    def row(info: Info, holder: Holder) -> tuple[str, dict[str, str]]:
        held = holder.token is not None
        holds, waits = ("reads", "waits to read") if holder.shared else ("holds", "waits")
        return "" if held else "yellow", {
            "STATE": holds if held else waits,
            "PERMITS": str(holder.permits) if info.kind.endswith("semaphore") else "",
            "AGE": duration(holder.age),
            "LEFT": duration(holder.remaining) if held else "",
            "TOKEN": str(holder.token) if held and info.kind == "lock" else "",
            "ID": holder.id if held and info.kind == "semaphore" else "",
            "WHO": _who(holder),
        }

    def section(info: Info) -> Text:
        summary = f"{info.kind} {_value(info)}".rstrip()
        claims, count = info.holders + info.waiters, info.holder_count + info.waiter_count
        if not claims:
            return Text.assemble((printable(info.name), "bold"), f": {summary}")
        return Text.assemble(
            (printable(info.name), "bold"),
            f": {summary}, {info.holder_count} holding, {info.waiter_count} waiting\n",
            _table([row(info, holder) for holder in claims]),
            f"\nand {count - len(claims)} more" if count > len(claims) else "",
        )

    return Text("\n\n").join(map(section, infos))


def report(findings: Sequence[Finding]) -> Text:
    text, room = Text(), max((width() or sys.maxsize) - 8, 20)
    for server, group in groupby(findings, lambda finding: finding.server):
        text.append(printable(server) + "\n", "bold")
        for _, level, message in group:
            lines = textwrap.wrap(printable(in_our_terms(message)), room, break_on_hyphens=False)
            text.append(f"  {level:6}", _COLOURS[level]).append(("\n" + " " * 8).join(lines) + "\n")
    levels = [finding.level for finding in findings]
    return text.append(f"{levels.count('fail')} to fix, {levels.count('warn')} to consider")
