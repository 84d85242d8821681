"""Where Redis is and how to treat it. Nothing here touches the network."""

from aiolocks.config.endpoint import Endpoint
from aiolocks.config.settings import Config
from aiolocks.config.targets import parse_target

__all__ = ["Config", "Endpoint", "parse_target"]
