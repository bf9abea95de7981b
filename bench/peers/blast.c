// Usage: blast ADDRESS PORT [SECONDS]. Sends UDP in 64-byte frames at the maximum rate for SECONDS.
// Without SECONDS it binds PORT and never reads, so that the kernel sends no ICMP port unreachable errors.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BURST 64

int main(int argc, char **argv) {
  if (argc < 3) return 1;
  struct sockaddr_in address = {AF_INET, htons(atoi(argv[2])), {inet_addr(argv[1])}};
  int fd = socket(AF_INET, SOCK_DGRAM, 0);
  if ((argc == 3 ? bind : connect)(fd, (struct sockaddr *)&address, sizeof address)) return 1;
  if (argc == 3) return puts("ready") < 0 || fflush(stdout) || pause();
  static char payload[22];
  struct iovec vector = {payload, sizeof payload};
  struct mmsghdr messages[BURST];
  for (int i = 0; i < BURST; i++) messages[i].msg_hdr = (struct msghdr){.msg_iov = &vector, .msg_iovlen = 1};
  for (alarm(atoi(argv[3]));;) sendmmsg(fd, messages, BURST, 0);
}
