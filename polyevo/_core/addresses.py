"""A URL from the settings, taken apart so that its secrets stay out of all that is shown."""

from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

ENCODING_HINT = "In a password or a query, write %40 for @, %2F for /, %3F for ?, %23 for #, %5B for [ and %5D for ]."


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int | None
    path: str
    user: bytes = field(repr=False)  # some services take a token in its place
    password: bytes = field(repr=False)
    query: str = field(repr=False)

    @property
    def location(self) -> str:
        """The host and the port, as a URL has them."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.location}{self.path}"


def address_of(url: str, *schemes: str) -> Address | None:
    """None where the URL is malformed. No part of it may be shown then, since any may be a piece of its password."""
    try:
        parts = urlsplit(url)
        user, password = (unquote_to_bytes(text or "") for text in (parts.username, parts.password))
        address = Address(parts.scheme, parts.hostname or "", parts.port, parts.path, user, password, parts.query)
    except ValueError:  # whose message repeats the part that it cannot read
        return None
    has_cut_password = "@" in parts.path + parts.query + parts.fragment
    has_stray_setting = not set("=;& ").isdisjoint(address.host + address.path)
    return (
        address if address.scheme in schemes and address.host and not (has_cut_password or has_stray_setting) else None
    )
