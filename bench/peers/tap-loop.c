// Measures the TAP device's upper bound: copies frames between two new TAPs, with offloads and no filter.
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

int main(int argc, char **argv) {
  static char frame[1 << 17];
  struct pollfd taps[2];
  for (int i = 0; i < 2 && argc == 3; i++) {
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    strncpy(request.ifr_name, argv[1 + i], IFNAMSIZ - 1);
    taps[i] = (struct pollfd){.fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK), .events = POLLIN};
    if (ioctl(taps[i].fd, TUNSETIFF, &request) || ioctl(taps[i].fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6)) return 1;
  }
  puts("ready");
  fflush(stdout);
  while (argc == 3 && poll(taps, 2, -1) > 0) {
    for (int i = 0; i < 2; i++) {
      ssize_t length;
      for (int n = 0; taps[i].revents && n < 64 && (length = read(taps[i].fd, frame, sizeof frame)) > 0; n++) {
        if (write(taps[1 - i].fd, frame, length) < 0) break;
      }
    }
  }
  return 1;
}
