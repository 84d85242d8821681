"""YAML and JSON, to and from a tree of dicts, lists, text and None.

Numbers and booleans are read as text, so a password of `0123` or `no` stays what was typed. A Java class
tag becomes the key "class", as in Redisson's JSON. Nothing is constructed, and no alias is expanded.
"""

import json
import os
import re
import secrets
import sys
from collections.abc import Iterable
from typing import Any, Final

import yaml

from aiolocks.errors import ConfigError

_CORE: Final = "tag:yaml.org,2002:"
_PLAIN_TAGS: Final = {
    _CORE + name for name in ("map", "seq", "str", "int", "float", "bool", "timestamp", "value", "merge")
}
_VARIABLE: Final = re.compile(r"\$\{(?:([\w.]+)(?::-([^{}\n]*))?\})?")


def parse(text: str, is_json: bool) -> object:
    """Read a document and fill in its variables. An error's context may hold the text: drop it."""
    reader = _Reader(text)
    try:
        if is_json:
            return reader.from_json(json.loads(reader.text, object_pairs_hook=tuple, parse_int=reader.bare))
        return reader.from_yaml(yaml.compose(reader.text, yaml.SafeLoader))
    except RecursionError:
        problem = "it is nested too deeply, or an alias refers to itself"
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at") if text.strip() else "the file is empty"
        problem = f"line {error.lineno} is not valid JSON, which has no comments or trailing commas: {cause}"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"line {line} is not valid YAML: {_cause(str(error.problem), text)}"
    except yaml.YAMLError, ValueError, OverflowError:
        problem = "it has a control character or an escape that YAML does not allow"
    raise ConfigError(problem)


def _cause(problem: str, text: str) -> str:
    if "'\\t'" in problem:
        return "it has a tab where YAML needs spaces"
    if "cannot start" in problem:
        return "a value that starts with punctuation needs quotes"
    if ":\xa0" in text:
        return "a colon in the file is followed by a no-break space, not a plain one"
    # The parser quotes what it found, which may be a password.
    return re.split("(, but \\w+)? ['\"]", problem.replace("expected ':'", "a colon"))[0].removeprefix("but ")


def quoted(key: str) -> str:
    """A key for a message. One that is not a word may be a password that lost its space or quotes."""
    return f"key {key!r}" if re.fullmatch(r"[\w-]{1,60}|<<", key) else "a key with punctuation in it"


class _Reader:
    """Variables are parsed as digits, which are valid anywhere, so no value can change the structure."""

    def __init__(self, text: str) -> None:
        self._mark = str(10**20 + secrets.randbelow(10**20))
        self._variables: list[re.Match[str]] = []
        self._read: dict[yaml.Node, object] = {}
        self.text = _VARIABLE.sub(self._hide, text)

    def _hide(self, variable: re.Match[str]) -> str:
        self._variables.append(variable)
        return f"{self._mark}{len(self._variables) - 1:07}"

    def _value(self, hidden: re.Match[str]) -> str:
        variable = self._variables[int(hidden[1])]
        name, default = variable.groups()
        if name and default is not None:
            return os.environ.get(name) or default
        if name and name in os.environ:
            return os.environ[name]
        line = variable.string.count("\n", 0, variable.start()) + 1
        if name:
            raise ConfigError(f"line {line} needs the environment variable {name}, which is not set")
        raise ConfigError(f"line {line} has a ${{ that is not ${{NAME}} or ${{NAME:-default}}")

    def _fill(self, text: str) -> str:
        return re.sub(self._mark + "([0-9]{7})", self._value, text)

    def bare(self, text: str) -> str | None:
        """An unquoted value, still to be filled in, or None if it will come to `null`."""
        return None if self._fill(text) == "null" else text

    def from_json(self, value: object) -> object:
        if isinstance(value, tuple):
            return _mapping((key, self.from_json(item)) for key, item in value)
        if isinstance(value, list):
            return [self.from_json(item) for item in value]
        return None if value is None else self._fill(value if isinstance(value, str) else json.dumps(value))

    def from_yaml(self, node: yaml.Node | None) -> object:
        if node is None or node.tag == _CORE + "null":
            return None
        if node not in self._read:
            self._read[node] = self._from_node(node)
        return self._read[node]

    def _from_node(self, node: yaml.Node) -> object:
        tag = {} if node.tag in _PLAIN_TAGS else {"class": node.tag}
        if isinstance(node, yaml.ScalarNode):
            return tag or (self._fill(node.value) if node.style or self.bare(node.value) else None)
        if isinstance(node, yaml.SequenceNode):
            return [self.from_yaml(item) for item in node.value]
        return _mapping((key.value, self.from_yaml(item)) for key, item in node.value) | tag


def _mapping(pairs: Iterable[tuple[object, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise ConfigError("a key is a list or a mapping, not a word")
        if key in mapping:
            raise ConfigError(f"{quoted(key)} appears twice")
        mapping[key] = value
    return mapping


class _Dumper(yaml.SafeDumper):
    def _text(self, text: str) -> yaml.Node:
        return self.represent_scalar(_CORE + "str", text, '"' if "${" in text else None)


_Dumper.add_representer(str, _Dumper._text)


def dump(tree: dict[str, Any], is_json: bool) -> str:
    """The text that `parse` reads back as `tree`."""
    if is_json:
        text = json.dumps(tree, indent=2) + "\n"
    else:
        text = yaml.dump(tree, Dumper=_Dumper, sort_keys=False, width=sys.maxsize)
    return text.replace("${", "\\u0024{")
