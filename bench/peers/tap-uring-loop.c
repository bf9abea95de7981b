// Like tap-loop.c, but each batch of reads, and each batch of writes, is one io_uring_enter().
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/io_uring.h>
#include <net/if.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAX_BATCH 64
// Not a power of two, so that frames map to different cache sets.
#define FRAME_BYTES (65536 + 192)

static char frames[MAX_BATCH][FRAME_BYTES];
static int lengths[MAX_BATCH];
static struct io_uring_params params = {.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN};
static int ring_fd;
static char *queues;
static struct io_uring_sqe *sqes;

static unsigned *get_queue_field(unsigned offset) { return (unsigned *)(queues + offset); }

static void open_ring(void) {
  ring_fd = syscall(SYS_io_uring_setup, MAX_BATCH, &params);
  if (ring_fd < 0) err(1, "io_uring_setup");
  queues = mmap(NULL, params.sq_off.array + MAX_BATCH * sizeof(unsigned), PROT_READ | PROT_WRITE, MAP_SHARED, ring_fd, IORING_OFF_SQ_RING);
  sqes = mmap(NULL, MAX_BATCH * sizeof *sqes, PROT_READ | PROT_WRITE, MAP_SHARED, ring_fd, IORING_OFF_SQES);
  if (queues == MAP_FAILED || sqes == MAP_FAILED) err(1, "mmap");
  for (int i = 0; i < MAX_BATCH; i++) get_queue_field(params.sq_off.array)[i] = i;
}

static int open_tap(const char *name) {
  struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
  strncpy(request.ifr_name, name, IFNAMSIZ - 1);
  int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (ioctl(fd, TUNSETIFF, &request) || ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6)) err(1, "%s", name);
  return fd;
}

static void queue_request(int opcode, int fd, int frame_index, int length) {
  sqes[(*get_queue_field(params.sq_off.tail))++ % MAX_BATCH] = (struct io_uring_sqe){
      .opcode = opcode, .fd = fd, .addr = (uintptr_t)frames[frame_index], .len = length, .rw_flags = RWF_NOWAIT, .user_data = frame_index};
}

// Submits the `count` queued requests, and stores their results in `lengths`.
static void execute_requests(int count) {
  if (syscall(SYS_io_uring_enter, ring_fd, count, count, IORING_ENTER_GETEVENTS, NULL, 0) != count) err(1, "io_uring_enter");
  struct io_uring_cqe *cqes = (void *)(queues + params.cq_off.cqes);
  for (int i = 0; i < count; i++) {
    struct io_uring_cqe *cqe = &cqes[(*get_queue_field(params.cq_off.head))++ & (params.cq_entries - 1)];
    lengths[cqe->user_data] = cqe->res;
  }
}

// Returns the number of frames copied, which is at most `batch_size`.
static int copy_frames(int input_fd, int output_fd, int batch_size) {
  for (int i = 0; i < batch_size; i++) queue_request(IORING_OP_READ, input_fd, i, FRAME_BYTES);
  execute_requests(batch_size);
  int frame_count = 0;
  for (int i = 0; i < batch_size; i++) {
    if (lengths[i] <= 0) continue;
    queue_request(IORING_OP_WRITE, output_fd, i, lengths[i]);
    frame_count++;
  }
  execute_requests(frame_count);
  return frame_count;
}

int main(int argc, char **argv) {
  if (argc != 3) errx(1, "usage: tap-uring-loop TAP TAP");
  open_ring();
  struct pollfd taps[2] = {{open_tap(argv[1]), POLLIN, 0}, {open_tap(argv[2]), POLLIN, 0}};
  int batch_sizes[2] = {1, 1};
  puts("ready");
  fflush(stdout);
  while (poll(taps, 2, -1) > 0) {
    for (int i = 0; i < 2; i++) {
      if (!taps[i].revents) continue;
      int frame_count = copy_frames(taps[i].fd, taps[1 - i].fd, batch_sizes[i]);
      int next_size = frame_count == batch_sizes[i] ? 2 * frame_count : frame_count + 1;
      batch_sizes[i] = next_size < MAX_BATCH ? next_size : MAX_BATCH;
    }
  }
  return 1;
}
