# Relays a test's vhost-user messages, since Node cannot pass descriptors. Each line of input is a key of COMMANDS, or a
# message in hex followed by its descriptors: paths, or keys of OPENERS. Each line of output is a reply in hex, or "closed".
import contextlib, os, socket, struct, sys, threading

LINGER_SECONDS = 60

connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
kick = os.eventfd(0)
short_reader, short_writer = socket.socketpair()
shared_fds = []
peer_sockets = []
is_reading = True


def share_fd(fd):
    """Returns a duplicate to send, and keeps `fd` for set_blocking."""
    shared_fds.append(fd)
    return os.dup(fd)


def fill_buffer(fd):
    os.set_blocking(fd, False)
    with contextlib.suppress(BlockingIOError):
        for _ in range(100_000):
            os.write(fd, bytes(4096))
    return fd


def open_full_eventfd():
    fd = os.eventfd(0)
    os.eventfd_write(fd, 2**64 - 2)
    return share_fd(fd)


def open_full_socket():
    writer, reader = socket.socketpair()
    peer_sockets.append(reader)
    return share_fd(fill_buffer(writer.detach()))


def open_short_socket():
    """One byte makes it readable, but a blocking read waits for SO_RCVLOWAT bytes."""
    short_reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 8)
    return share_fd(short_reader.fileno())


def open_lingering_socket():
    """A loopback TCP socket with unsent data, whose last close blocks for LINGER_SECONDS."""
    listener = socket.create_server(("127.0.0.1", 0))
    peer_sockets.append(listener)
    client = socket.create_connection(listener.getsockname())
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, LINGER_SECONDS))
    return fill_buffer(client.detach())


def set_blocking():
    for fd in shared_fds:
        os.set_blocking(fd, True)
    print("blocking", flush=True)


def stop_reading():
    global is_reading
    is_reading = False


def print_replies():
    with contextlib.suppress(ConnectionError):
        while is_reading and (reply := connection.recv(20)):
            print(reply.hex(), flush=True)
    print("closed", flush=True)


OPENERS = {
    "kick": lambda: os.dup(kick),
    "full-eventfd": open_full_eventfd,
    "full-pipe": lambda: share_fd(fill_buffer(os.pipe()[1])),
    "full-socket": open_full_socket,
    "short-socket": open_short_socket,
    "lingering-socket": open_lingering_socket,
}
COMMANDS = {
    "kick": lambda: os.eventfd_write(kick, 1),
    "kick-short-socket": lambda: short_writer.send(b"1"),
    "set-blocking": set_blocking,
    "stop-reading": stop_reading,
}

threading.Thread(target=print_replies, daemon=True).start()
print("ready", flush=True)
for line in sys.stdin:
    message, *names = line.split()
    if message in COMMANDS:
        COMMANDS[message]()
        continue
    fds = [OPENERS[name]() if name in OPENERS else os.open(name, os.O_RDWR) for name in names]
    with contextlib.suppress(ConnectionError):
        socket.send_fds(connection, [bytes.fromhex(message)], fds)
    for fd in fds:
        os.close(fd)
