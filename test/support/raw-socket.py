"""Sends each line of hex, a virtio-net header and a frame, on a device, and prints the frames that arrive."""
import socket
import struct
import sys
import threading

SOL_PACKET, PACKET_AUXDATA, PACKET_VNET_HDR, TP_STATUS_VLAN_VALID = 263, 8, 15, 16

packet_socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
packet_socket.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
packet_socket.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
packet_socket.bind((sys.argv[1], 3))


def print_frames():
    while True:
        frame, [(_, _, auxdata)], _, (_, _, packet_type, _, _) = packet_socket.recvmsg(70000, 64)
        frame = frame[10:]
        status, _, _, _, _, tci, tpid = struct.unpack("IIIHHHH", auxdata)
        if status & TP_STATUS_VLAN_VALID:
            frame = frame[:12] + struct.pack("!HH", tpid, tci) + frame[12:]
        if packet_type != socket.PACKET_OUTGOING:
            print(frame.hex(), flush=True)


threading.Thread(target=print_frames, daemon=True).start()
print("ready", flush=True)
for line in sys.stdin:
    packet_socket.send(bytes.fromhex(line))
