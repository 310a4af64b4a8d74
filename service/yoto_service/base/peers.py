"""Which user of this machine is at the other end of a loopback connection. See sock_diag(7)."""

import os
import socket
import struct
import sys
import threading
from contextlib import suppress
from functools import cache, lru_cache

import structlog

log = structlog.get_logger()

#: An IP address and a port.
Address = tuple[str, int]

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_TCP_LISTEN = 10
_ANY = 0xFFFFFFFF
#: Of an `nlmsghdr` and its `inet_diag_msg`: the message's type, and the socket's state, uid and inode.
_REPLY = struct.Struct("=4xH10x xB62xII")
_LOCK = threading.Lock()


def peer_uid(client: Address, server: Address) -> int | None:
    """The owner of the client's socket, or None if no process holds that socket any more."""
    with _LOCK:
        os.write(_kernel(), _question(client, server))
        reply = os.read(_kernel(), 512)
    kind, state, uid, inode = _REPLY.unpack_from(reply)
    # A closed socket has no inode and is reported as root's. For one that is gone, the kernel answers with
    # an error or with whatever listens on its port.
    if kind != _SOCK_DIAG_BY_FAMILY or state == _TCP_LISTEN or inode == 0:
        return None
    return int(uid)


@cache
def can_identify_peers() -> bool:
    """Whether `peer_uid` works here. It does on Linux, unless a sandbox withholds the interface."""
    if sys.platform == "linux":
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", 0)) as listener,
            socket.create_connection(listener.getsockname()) as client,
        ):
            if peer_uid(client.getsockname(), client.getpeername()) == os.geteuid():
                return True
    log.warning("this system cannot tell its users' connections apart; if you share it, set tokens")
    return False


@cache
def _kernel() -> int:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG).detach()


@lru_cache(1024)
def _question(client: Address, server: Address) -> bytes:
    """An `nlmsghdr` with an `inet_diag_req_v2` that names one TCP socket."""
    family = socket.AF_INET6 if ":" in client[0] else socket.AF_INET
    hosts = [socket.inet_pton(family, host) for host, _ in (client, server)]
    request = (
        struct.pack("=BB2xI", family, socket.IPPROTO_TCP, _ANY)
        + struct.pack("!HH16s16s", client[1], server[1], *hosts)
        + struct.pack("=4xII", _ANY, _ANY)
    )
    return struct.pack("=IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request
