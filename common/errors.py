"""The one error that users are meant to read."""

from collections.abc import Iterable


class UserError(Exception):
    """A problem that the user can mend. The message names the file, the cause and the way out."""


class Damaged(UserError):
    """A stored file cannot be read. The command that made it may be able to make it again."""


class Unreadable(Exception):
    """One of many inputs cannot be used, which costs only itself. The message is the cause, without its name."""


def listing(items: Iterable[object], limit: int = 10) -> str:
    """Indented lines for a message, cut short when there are many."""
    lines = [f"  {item}" for item in items]
    if len(lines) > limit:
        lines[limit:] = [f"  ... and {len(lines) - limit:,} more"]
    return "\n".join(lines)
