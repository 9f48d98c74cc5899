"""POLYEVO_BROKER_URL. Redis's client and Celery each read a URL's options in their own way, so this reads them."""

import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, quote

from polyevo._core.addresses import ENCODING_HINT, Address, address_of
from polyevo._core.errors import ArgumentError

_DEMANDS = {"required": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}
_SWITCH = dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("0", "false", "no"), False)


def _seconds(text: str) -> float:
    if not 1 <= float(text) <= 60:
        raise ValueError
    return float(text)


def _matching(pattern: str) -> Callable[[str], str]:
    return lambda text: re.findall(rf"\A{pattern}\Z", text).pop()


# How each is read, and what it must be.
_OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "db": (lambda text: int(_matching("[0-9]{1,9}")(text)), "a database's number"),
    "socket_timeout": (_seconds, "from 1 to 60 seconds"),
    "socket_connect_timeout": (_seconds, "from 1 to 60 seconds"),
    "health_check_interval": (lambda text: int(_matching("[0-9]{1,9}")(text)), "a whole number of seconds"),
    "client_name": (_matching("[!-~]+"), "printable ASCII with no space"),
    "ssl_cert_reqs": (lambda text: _DEMANDS[text.lower().removeprefix("cert_")], "required, optional or none"),
    "ssl_check_hostname": (lambda text: _SWITCH[text.lower()], "true or false"),
    **dict.fromkeys(("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"), (_matching("[^\0]+"), "a path")),
}


@dataclass(frozen=True)
class BrokerUrl:
    address: Address  # with the database's number as its path, and no query
    options: dict[str, Any]  # of a connection, by the names that both libraries have
    tls: dict[str, Any] = field(default_factory=dict)  # empty without it

    @property
    def encoded(self) -> str:
        """With the login where Celery knows to hide it, and with no bare `;`, which it takes for a second URL."""
        address = self.address
        login = f"{quote(address.user, safe='')}:{quote(address.password, safe='')}@"
        return f"{address.scheme}://{login}{address.location}{address.path}"


def parse(url: str) -> BrokerUrl:
    """Raises ArgumentError, which shows no part of it."""
    address = address_of(url, "redis", "rediss")
    if not address or "#" in url or not re.fullmatch("/?[0-9]*/?", address.path):
        raise ArgumentError(
            "POLYEVO_BROKER_URL must look like redis://[:PASSWORD@]HOST[:PORT][/NUMBER], or rediss://... "
            + ENCODING_HINT
        )
    given = dict(parse_qsl(address.query, keep_blank_values=True, errors="surrogateescape"))
    user, password = (given.pop(name, "").encode(errors="surrogateescape") for name in ("username", "password"))
    options = {name: _option(name, text) for name, text in given.items()}
    numbers = {int(each) for each in (address.path.strip("/"), options.pop("db", "")) if each != ""}
    if len(numbers) > 1:
        raise ArgumentError("POLYEVO_BROKER_URL names one database in its path, and another in its option db.")
    tls = {name: options.pop(name) for name in list(options) if name.startswith("ssl_")}
    if tls and address.scheme != "rediss":
        raise ArgumentError(f"POLYEVO_BROKER_URL has the option {min(tls)}, so it must begin with rediss://.")
    if address.scheme == "rediss":
        demand = tls.setdefault("ssl_cert_reqs", ssl.CERT_REQUIRED)
        tls["ssl_check_hostname"] = demand != ssl.CERT_NONE and tls.get("ssl_check_hostname", True)
    address = replace(address, port=address.port or 6379, path=f"/{max(numbers, default=0)}", query="")
    return BrokerUrl(replace(address, user=address.user or user, password=address.password or password), options, tls)


def _option(name: str, text: str) -> Any:
    if name not in _OPTIONS:  # which is not named, since it may be the rest of a password
        raise ArgumentError(
            "POLYEVO_BROKER_URL has an unknown option after its `?`. Write %26 for an & in a password. "
            f"The options are: username, password, {', '.join(_OPTIONS)}."
        )
    read, wanted = _OPTIONS[name]
    try:
        return read(text)
    except (ValueError, LookupError):
        raise ArgumentError(f"In POLYEVO_BROKER_URL, the option {name} must be {wanted}.") from None
