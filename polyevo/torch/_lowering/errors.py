"""Why a graph has no kernel, or a call no result."""

from polyevo._core.errors import Error


class Unsupported(Error):
    """Code that has no form in the language. The message names the operator, where there is one, and the reason."""


class Refused(Error, RuntimeError):
    """Data that the graph's own operators refuse, such as a probability above 1."""
