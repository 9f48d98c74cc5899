"""How a server can fail."""

from polyevo._core.errors import Error


class ServerError(Error):
    """The server cannot be reached, refuses us, or answers with nonsense."""


class RequestRefused(ServerError):
    """The server will not do this, however often it is asked."""


class ServerUnavailable(ServerError):
    """A failure that a restart of the server would explain."""
