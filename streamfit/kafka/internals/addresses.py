"""A bootstrap name that stands for several brokers, as a Kubernetes service's may.

The stock client goes on to a name's next address only if the first refuses. So each further address
becomes a bootstrap node of its own, which keeps the name for TLS and SASL.
"""

import socket
from typing import Any

from kafka import errors
from kafka.net.inet import create_connection
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport

_AT = "@"


def add_further_addresses(cluster: Any, node: Any) -> None:
    """Look a bootstrap node's name up, and replace the nodes that it gave before."""
    try:
        found = socket.getaddrinfo(node.host, node.port, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return
    prefix = node.node_id + _AT
    nodes = {n: at for n, at in cluster._bootstrap_brokers.items() if not n.startswith(prefix)}
    for *_, (address, *_) in found[1:]:
        nodes[f"{prefix}{address}"] = type(node)(f"{prefix}{address}", node.host, node.port, None)
    cluster._bootstrap_brokers = nodes


def address_of(node: Any) -> str:
    """The address of a node that was added here, and nothing for any other."""
    return str(node.node_id).partition(_AT)[2]


async def open_transport(manager: Any, node: Any, timeout_at: float) -> Any:
    net, config = manager._net, manager.config
    options = config["socket_options"]
    sock = await create_connection(net, address_of(node), node.port, options, None, timeout_at)
    if manager.ssl_enabled:
        tls = {name: value for name, value in config.items() if name.startswith("ssl_")}
        transport = KafkaSSLTransport(net, sock, host=node.host, **tls)
    else:
        transport = KafkaTCPTransport(net, sock, host=node.host)
    try:
        await transport.handshake()
    except Exception as error:
        raise errors.KafkaConnectionError(f"Handshake failed: {error}") from None
    return transport
