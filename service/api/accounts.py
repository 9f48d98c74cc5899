"""Which account of this machine is at the other end of a connection. Linux tells, through sock_diag(7)."""

import ipaddress
import os
import socket
import struct
import sys
from contextlib import suppress

Endpoint = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_EVERY_STATE = 0xFFFFFFFF
_NO_COOKIE = b"\xff" * 8
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_SOCKET_ID = struct.Struct("!HH16s16s4x8s")  # inet_diag_sockid: both ports, both addresses, cookie
_REQUEST = struct.Struct("=BB2xI48s")  # inet_diag_req_v2: family, protocol, states, socket
_ANSWER = struct.Struct("=4x48s12xII")  # inet_diag_msg: socket, uid, inode


def owner_of(client: Endpoint, server: Endpoint) -> int | None:
    """The uid that owns the client's socket. None where that is closed, or not on this machine, or cannot be told."""
    if sys.platform != "linux":
        return None
    with suppress(OSError, ValueError):
        near, far = (ipaddress.ip_address(host) for host, _ in (client, server))
        # An IPv6 socket that has connected to a mapped address is found under its IPv4 one.
        family = socket.AF_INET if near.version == 4 else socket.AF_INET6
        wanted = _SOCKET_ID.pack(client[1], server[1], near.packed, far.packed, _NO_COOKIE)
        request = _REQUEST.pack(family, socket.IPPROTO_TCP, _EVERY_STATE, wanted)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request)
            answer = kernel.recv(4096, socket.MSG_DONTWAIT)
        if _HEADER.unpack_from(answer)[1] == _SOCK_DIAG_BY_FAMILY:
            found, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
            # With no such connection, Linux gives whatever listens on that port. A closed socket reads as root's.
            if inode and _SOCKET_ID.unpack(found)[:2] == (client[1], server[1]):
                return int(uid)
    return None


def can_tell_owners(listener: socket.socket) -> bool:
    """By a connection of our own, which the server later accepts and finds closed."""
    with socket.create_connection(listener.getsockname()[:2]) as probe:
        return owner_of(probe.getsockname()[:2], probe.getpeername()[:2]) == os.geteuid()
