"""Clients that each send one request, wait for its answer, and send the next."""

import contextlib
import re
import selectors
import socket
import time

import psutil

_LENGTH = re.compile(rb"content-length: (\d+).*?\r\n\r\n", re.S | re.I)


def predictions_a_second(port, pid, bodies, clients, seconds):
    """By the clock, and by the CPU time of the server's process."""
    head = b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    requests = [b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body) for body in bodies]
    server, answers = psutil.Process(pid), 0
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        began, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
        for number in range(clients):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(client, selectors.EVENT_READ, bytearray())
            client.sendall(requests[number])
        while (elapsed := time.perf_counter() - began) < seconds:
            for (client, _, _, answer), _ in selector.select():
                answer += client.recv(1 << 16)
                if (end := _LENGTH.search(answer)) and len(answer) == end.end() + int(end[1]):
                    assert answer.startswith(b"HTTP/1.1 200"), answer
                    answers += 1
                    answer.clear()
                    client.sendall(requests[answers % len(requests)])
        return answers / elapsed, answers / (sum(server.cpu_times()[:2]) - cpu)
