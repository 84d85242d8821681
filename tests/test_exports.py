"""What a typed program needs can be imported from the package it uses."""

import dataclasses
import inspect
import subprocess
import sys
import tomllib
import typing
from pathlib import Path

import pytest

import aiolocks
from aiolocks import sync

ROOT = Path(__file__).parent.parent
MADE_BY_USERS = ("Client", "MultiLock", "RedLock")
CALLED_BY_PYTHON = ("__enter__", "__aenter__", "__call__")


def annotated(kind):
    """A class's public functions, and the class itself if it is a record."""
    if dataclasses.is_dataclass(kind) or typing.is_typeddict(kind):
        yield kind
    for name, member in inspect.getmembers(kind):
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        is_public = name[0] != "_" or name in CALLED_BY_PYTHON
        is_constructor = name == "__init__" and kind.__name__ in MADE_BY_USERS
        if inspect.isfunction(function) and (is_public or is_constructor):
            yield function


def our_classes(hint):
    if isinstance(hint, typing.TypeAliasType):
        hint = hint.__value__
    for part in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from our_classes(part)
    kind = typing.get_origin(hint) or hint
    if isinstance(kind, type) and kind.__module__.startswith("aiolocks"):
        yield kind


@pytest.mark.parametrize("package", [aiolocks, sync], ids=lambda package: package.__name__)
def test_every_type_in_a_public_signature_is_exported(package):
    exported = {value for name in package.__all__ if isinstance(value := getattr(package, name), type)}
    used = {
        kind: place.__qualname__
        for public in exported
        for place in annotated(public)
        for hint in typing.get_type_hints(place).values()
        for kind in our_classes(hint)
    }
    assert {package.Hold, package.Holder, package.LockOptions, package.Event} <= used.keys()
    assert {kind: place for kind, place in used.items() if kind not in exported} == {}


def test_the_blocking_api_exports_the_same_names_and_the_very_same_errors_and_records():
    assert set(aiolocks.__all__) - set(sync.__all__) == {"Owner", "__version__"}
    for name in aiolocks.__all__:
        if getattr(getattr(aiolocks, name), "__module__", "") in ("aiolocks.errors", "aiolocks.records"):
            assert getattr(sync, name) is getattr(aiolocks, name)


def test_the_version_is_the_packages():
    assert aiolocks.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


TYPED_PROGRAM = """
from typing import assert_type
import aiolocks, aiolocks.sync

client, blocking = aiolocks.Client("memory://"), aiolocks.sync.Client("memory://")

async def job(day: str) -> int: return 1
def plain(day: str) -> int: return 1

async def main() -> None:
    assert_type(await client.with_lock("a")(job)("x"), int)
    assert_type(await client.with_lock("a", wait=0, on_busy="raise")(job)("x"), int)
    assert_type(await client.with_lock("a", wait=0, on_busy="skip", label="b")(job)("x"), int | None)
    assert_type(blocking.with_lock("a", max_hold=5)(plain)("x"), int)
    assert_type(blocking.with_lock("a", wait=0, on_busy="skip")(plain)("x"), int | None)
    assert_type(await client.lead(client.lock("a"), job, "x"), int)
    assert_type(await anext(client.lock("a").watch()), aiolocks.Holder | None)
"""


@pytest.mark.slow
def test_a_call_that_may_be_skipped_is_typed_so():
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "-c", TYPED_PROGRAM]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
