"""The errors that the scripts themselves reply with, as opposed to the server's."""


def read_bad_argument(error: str) -> str | None:
    """The reason, if a script refused a value that it was given."""
    return error.removeprefix("REFUSED ") if error.startswith("REFUSED ") else None


def read_unknown_layout(error: str) -> str | None:
    """The bucket's layout version, if a script refused the bucket for it."""
    return error.removeprefix("LAYOUT").strip().partition(" ")[0] if error.startswith("LAYOUT") else None
