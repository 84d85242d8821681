"""Find Redisson's settings in a Spring Boot file, where they are the text of one property."""

import re
from collections.abc import Iterator
from typing import Final

import yaml

from aiolocks.errors import ConfigError

_PROPERTIES: Final = ("spring.redis.redisson.config", "spring.data.redis.redisson.config")


def redisson_part(text: str) -> str:
    """Give the Redisson file that is nested in a Spring Boot file. Any other text is given back as it is.

    The rest of the file is never read, so it may use variables that only Spring knows.
    """
    if not re.search(r"(?m)^spring[:.]", text):
        return text
    problem = f"it has no `{_PROPERTIES[0]}: |` block"
    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        documents, problem = [], f"line {mark.line + 1 if mark else 1} is not valid YAML"
    if len(documents) > 1:
        problem = "it has several profiles, and only Spring knows which are active"
    found = list(_properties(documents[0], "")) if len(documents) == 1 else []
    if len(found) != 1 or found[0].style != "|":
        raise ConfigError(
            f"it is a Spring Boot file, but {problem}. Give a file with only the text of redisson.config, "
            "or the file that redisson.file names; for spring.redis.host and port, give a redis:// URL"
        )
    return "\n" * (found[0].start_mark.line + 1) + str(found[0].value)  # errors keep their line numbers


def _properties(node: yaml.Node | None, path: str) -> Iterator[yaml.ScalarNode]:
    """Spring takes `a.b: c` and `a: {b: c}` for the same property."""
    if isinstance(node, yaml.ScalarNode) and path.removesuffix(".") in _PROPERTIES:
        yield node
    elif isinstance(node, yaml.MappingNode) and any(name.startswith(path) for name in _PROPERTIES):
        children = {key.value: value for key, value in node.value if isinstance(key, yaml.ScalarNode)}
        for key, value in children.items():
            yield from _properties(value, f"{path}{key}.")
