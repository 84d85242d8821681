"""The `aiolocks` command."""

import sys
from importlib.util import find_spec
from typing import NoReturn


def main() -> NoReturn:
    if not (find_spec("click") and find_spec("rich")):
        sys.exit('aiolocks: the command needs the "cli" extra: pip install click rich')
    from aiolocks.cli.commands import dispatch

    sys.exit(dispatch(sys.argv[1:]))
