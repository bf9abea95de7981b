"""Each round resolves a new name to a new address, and connects immediately. Prints the number of dropped SYNs."""
import socket
import struct
import sys

role, resolver, round_count = sys.argv[1], (sys.argv[2], 53), int(sys.argv[3])
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.settimeout(20)

if role == "serve":
    dns.bind(resolver)
    print("ready", flush=True)
    for n in range(round_count):
        query, client = dns.recvfrom(512)
        record = struct.pack("!HHHIH4B", 0xC00C, 1, 1, 0, 4, 198, 19, n // 200, 1 + n % 200)
        dns.sendto(query[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0) + query[12:] + record, client)
    sys.exit()

dropped_count = 0
for n in range(round_count):
    name = b"".join(bytes([len(label)]) + label for label in (b"n%d" % n, b"example", b"com", b""))
    dns.sendto(struct.pack("!6H", n, 0x100, 1, 0, 0, 0) + name + struct.pack("!HH", 1, 1), resolver)
    with socket.socket() as connection:
        # Shorter than the first retransmission. Nothing listens, so a SYN that is forwarded gets a RST.
        connection.settimeout(0.9)
        try:
            connection.connect((socket.inet_ntoa(dns.recv(512)[-4:]), 443))
        except ConnectionRefusedError:
            continue
        except OSError:
            dropped_count += 1
print(dropped_count)
