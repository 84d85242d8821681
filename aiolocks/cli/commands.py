"""The subcommands, their options and their exit codes."""

import asyncio
import dataclasses
import functools
import io
import json
import logging
import math
import os
import re
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final, Unpack

import click
from click.core import ParameterSource

from aiolocks import arguments
from aiolocks.cli import doctor, views
from aiolocks.client import Client, ClientOptions, sessions_of
from aiolocks.errors import ConfigError, LockError, LockLostError, LockTimeoutError, UnavailableError
from aiolocks.primitives import queries
from aiolocks.primitives.lock import Lock
from aiolocks.primitives.options import LockOptions
from aiolocks.records import Info

# From sysexits.h, which few commands use for themselves.
EXIT_CODES: Final = {UnavailableError: 69, LockTimeoutError: 75, LockLostError: 76, ConfigError: 78}
_SECRET = re.compile(r"(?<=://)\S+(?=@)|(?<=password=)\S+")  # click quotes a misplaced URL
_NUMBER: Final = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_UNITS: Final = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def dispatch(words: Sequence[str]) -> int:
    """Run a command line, and give its exit code. An error is one line on stderr."""
    logging.getLogger("aiolocks").addHandler(logging.NullHandler())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(aiolocks.main(words or ["--help"], "aiolocks", standalone_mode=False) or 0)
    except click.Abort:
        return 128 + signal.SIGINT
    except click.ClickException as error:
        message, code = _SECRET.sub("***", error.format_message()), error.exit_code
    except ValueError as error:
        message, code = str(error), click.UsageError.exit_code
    except (LockError, OSError) as error:
        message = views.in_our_terms(str(error))
        code = next((code for kind, code in EXIT_CODES.items() if isinstance(error, kind)), 1)
    click.echo(f"aiolocks: {views.printable(message)}", err=True)
    return code


def _complete[T](work: Awaitable[T]) -> T:
    """Await `work` in a new event loop. A signal to stop cancels it, so that it can clean up."""

    async def stoppable() -> T:
        task, received = asyncio.ensure_future(work), []

        def stop(number: int) -> None:
            received.append(number)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if os.name == "posix" else ():
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        try:
            return await task
        except asyncio.CancelledError:
            raise click.exceptions.Exit(128 + received[0]) from None

    return asyncio.run(stoppable())


def _connected[T](client: Client, work: Callable[..., Awaitable[T]], *values: Any) -> T:
    async def session() -> T:
        async with client:
            return await work(client, *values)

    return _complete(session())


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="aiolocks")
def aiolocks() -> None:
    """See, release and take distributed locks on Redis."""


def _subcommand(function: Callable[..., int | None]) -> click.Command:
    """Add the options that say where Redis is, and pass `function` a client in their place."""

    @click.option("--allow-eviction", is_flag=True, help="Accept a server that may evict locks.")
    @click.option("--namespace", envvar="AIOLOCKS_NAMESPACE", show_envvar=True, help="The keys' prefix.")
    @click.option("--config", metavar="FILE", help="A Redisson YAML or JSON file, instead of a URL.")
    @click.option(
        "--url",
        metavar="URL",
        multiple=True,
        envvar=["AIOLOCKS_URL", "REDIS_URL"],
        show_envvar=True,
        help="Where Redis is. Repeat it for a primary and its replicas.",
    )
    @functools.wraps(function)
    def command(
        url: tuple[str, ...], config: str | None, namespace: str | None, allow_eviction: bool, **rest: Any
    ) -> int | None:
        options: ClientOptions = {"allow_eviction": True} if allow_eviction else {}
        if namespace is not None:
            options["namespace"] = namespace
        if config is None and not url:
            raise click.UsageError("say where Redis is, with --url, --config, AIOLOCKS_URL or REDIS_URL")
        if config is None:
            client = Client(url[0] if len(url) == 1 else url, **options)
        elif click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
            raise click.UsageError("give --url or --config, not both")
        else:
            client = Client.from_config(config, **options)
        if client.config.endpoints[0].embedded:
            raise ConfigError("memory:// lives inside one process, so a command cannot share it")
        try:
            return function(client, **rest)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit
            return 128 + 13  # as if by SIGPIPE

    return aiolocks.command()(command)


def _duration(_: click.Context, option: click.Parameter, text: str | None) -> float | None:
    """Read seconds, or a length of time as `ls` prints it."""
    if text is None:
        return None
    if not re.fullmatch(rf"(?:{_NUMBER}[dhms])+|{_NUMBER}", text):
        raise click.BadParameter(f"{text!r} is not a length of time such as 90, 5m, 1h30m or 2d")
    parts = re.findall(rf"({_NUMBER})([dhms]?)", text)
    return arguments.seconds(sum(float(number) * _UNITS[unit] for number, unit in parts), option.opts[0])


_json_option = click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
_shared_option = click.option(
    "--shared-with",
    "library",
    type=click.Choice(["redisson", "redisson-fenced", "redis-py"]),
    help="NAME is the key of this library's lock, outside any namespace.",
)


def _lock(client: Client, name: str, library: str | None, **options: Unpack[LockOptions]) -> Lock:
    if library is None:
        return client.fair_lock(name, **options)
    if library == "redis-py":
        return client.redis_py_lock(name, **options)
    return client.redisson_lock(name, fenced=library == "redisson-fenced", **options)


def _print_json(infos: list[Info], waits: views.Waits | None = None) -> None:
    records = [dataclasses.asdict(info) for info in infos]
    for holder in (holder for record in records for holder in record["holders"]):
        if holder["remaining"] == math.inf:  # which JSON lacks
            holder["remaining"] = None
        if waits is not None:
            holder["waits_for"] = waits.get(holder["id"])
    click.echo(json.dumps(records, indent=2))


async def _matching(client: Client, pattern: str) -> list[Info]:
    return sorted([info async for info in client.scan(pattern)], key=lambda info: (info.name, info.kind))


async def _named(client: Client, name: str, library: str | None) -> tuple[list[Info], views.Waits]:
    if library is not None:
        info = await _lock(client, name, library).info()
        return [info] if info.holder_count or info.waiter_count else [], {}
    infos = await queries.named(sessions_of(client), name)
    return infos, await queries.waits_of_holders(sessions_of(client), infos)


@_subcommand
@click.argument("pattern", default="*")
@click.option(
    "--older-than",
    metavar="TIME",
    callback=_duration,
    help="Only what has been held this long: 90, 5m or 2h.",
)
@_json_option
def ls(client: Client, pattern: str, older_than: float | None, as_json: bool) -> None:
    """List what is held, waited for or stored. PATTERN is a glob."""
    infos = _connected(client, _matching, pattern)
    if older_than is not None:
        infos = [info for info in infos if any(holder.age >= older_than for holder in info.holders)]
    if as_json:
        _print_json(infos)
    elif infos:
        views.write(views.listing(infos, views.width()))
    else:
        held = "" if older_than is None else f" and has been held for {views.duration(older_than)}"
        click.echo(
            f"Nothing matches {pattern!r}{held} in the namespace {client.config.namespace!r}.", err=True
        )


@_subcommand
@click.argument("name")
@_json_option
@_shared_option
def show(client: Client, name: str, library: str | None, as_json: bool) -> None:
    """Show who holds NAME, since when, what they are waiting for, and who waits."""
    infos, waits = _connected(client, _named, name, library)
    if as_json:
        _print_json(infos, waits)
    elif infos:
        views.write(views.details(infos, waits))
    if not infos:
        where = f"in the namespace {client.config.namespace!r}" if library is None else f"as a {library} lock"
        raise click.ClickException(f"{name!r} is not in use {where}")


@_subcommand
@click.argument("pattern", default="*")
@click.option("--interval", default="1", metavar="TIME", callback=_duration, help="Time between updates.")
def top(client: Client, pattern: str, interval: float) -> None:
    """Watch the list live, most contended first. q quits."""
    from aiolocks.cli.top import watch

    _connected(client, watch, pattern, max(interval, 0.1))


@_subcommand
@click.argument("name")
@click.option("--id", "hold_id", metavar="ID", help="Release this hold of the semaphore NAME instead.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@_shared_option
def release(client: Client, name: str, library: str | None, hold_id: str | None, yes: bool) -> None:
    """Take the lock NAME away from its holders, after asking."""
    if library is not None and hold_id is not None:
        raise click.UsageError("--id is for a semaphore, so it does not go with --shared-with")
    lock, semaphore = _lock(client, name, library), client.semaphore(name, 1)
    info = _connected(client, lambda _: (lock if hold_id is None else semaphore).info())
    if not info.holder_count:
        hint = "; a semaphore's hold needs --id" if hold_id is None and library is None else ""
        raise click.ClickException(f"nobody holds the {info.kind} {name!r}{hint}")
    views.write(views.details([info]))
    if not yes:
        is_ours = all(holder.pid for holder in info.holders)
        fate = "will be stopped first" if is_ours else "cannot be told, and will go on working"
        click.echo(f"Release it? Its holder {fate}. [y/N] ", nl=False, err=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise click.ClickException("nothing was released; answer y, or pass --yes")

    async def evict(_: Client) -> None:
        if hold_id is not None:
            return await semaphore.release(hold_id)
        if not yes and {h.id for h in (await lock.info()).holders} - {h.id for h in info.holders}:
            raise click.ClickException(f"{name!r} has changed hands since it was shown; nothing was released")
        if not await lock.force_release():
            raise click.ClickException(f"{name!r} has come free by itself")
        return None

    _connected(client, evict)
    click.echo(f"Released {name!r}.")


@_subcommand
@click.argument("name")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--wait", metavar="TIME", callback=_duration, help="Give up after this; 0 is one try.")
@click.option("--at-least", metavar="TIME", callback=_duration, help="Keep it taken this long: 90, 5m or 2h.")
@click.option("--permits", type=int, metavar="N", help="Use a semaphore: let N run at once.")
@click.option("--label", default="", metavar="TEXT", help="What `ls` and `show` say of this holder.")
@_shared_option
def run(
    client: Client,
    name: str,
    library: str | None,
    command: tuple[str, ...],
    wait: float | None,
    at_least: float | None,
    permits: int | None,
    label: str,
) -> int:
    """Run COMMAND while holding NAME: flock, across hosts.

    The command finds its fencing token in AIOLOCKS_TOKEN, and is stopped if the lock is lost.
    The exit code is the command's own; or 75, busy; or 76, lost.
    """
    if os.name != "posix":
        raise click.UsageError("run needs process groups, which this system lacks")
    if at_least and permits is not None:
        raise click.UsageError("--at-least is for a lock, so it does not go with --permits")
    if library is not None and permits is not None:
        raise click.UsageError("--shared-with is for a lock, so it does not go with --permits")
    if at_least and wait is None:
        raise click.UsageError("--at-least needs --wait; use --wait 0 to skip a job that ran elsewhere")
    from aiolocks.cli import job

    job.check_runnable(command[0])
    guard = (
        _lock(client, name, library, wait=wait, at_least=at_least, on_lost="finish", label=label)
        if permits is None
        else client.semaphore(name, permits, wait=wait, on_lost="finish", label=label)
    )
    return _connected(client, job.run, guard, command)


@_subcommand
def doctor_command(client: Client) -> int:
    """Check that Redis is safe for locks, and say what to change."""
    findings = _complete(doctor.examine(client.config))
    views.write(views.report(findings))
    return int(any(finding.level == "fail" for finding in findings))
