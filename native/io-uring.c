#include "io-uring.h"

#include <errno.h>
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "addon.h"

// Missing from headers older than Linux 6.1.
#ifndef IORING_SETUP_DEFER_TASKRUN
#define IORING_SETUP_SUBMIT_ALL (1U << 7)
#define IORING_SETUP_SINGLE_ISSUER (1U << 12)
#define IORING_SETUP_DEFER_TASKRUN (1U << 13)
#endif

#define SQES_BYTES (MAX_IO_REQUESTS * sizeof(struct io_uring_sqe))

// Both queues are empty between calls. No file is registered: the kernel releases registered files asynchronously, so
// a TAP would outlive the process, and a restart would fail with EBUSY.
typedef struct {
  int fd;
  uint8_t *queues;
  size_t queues_bytes;
  struct io_uring_sqe *sqes;
  struct io_uring_cqe *cqes;
  unsigned *sq_head, *sq_tail, *cq_head, *cq_tail, cq_mask;
} io_ring;

// `queues` is NULL until the ring is open.
static _Thread_local io_ring thread_ring;

static void close_ring(void *data) {
  io_ring *ring = data;
  if (ring->queues != MAP_FAILED) munmap(ring->queues, ring->queues_bytes);
  if (ring->sqes != MAP_FAILED) munmap(ring->sqes, SQES_BYTES);
  close(ring->fd);
  ring->queues = NULL;
}

static bool open_ring(napi_env env, io_ring *ring) {
  struct io_uring_params params = {.flags = IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN};
  ring->fd = syscall(SYS_io_uring_setup, MAX_IO_REQUESTS, &params);
  if (ring->fd < 0) return false;
  // A kernel that accepts these flags has both queues in one mapping, which ends with the array of SQE indexes.
  ring->queues_bytes = params.sq_off.array + params.sq_entries * sizeof(unsigned);
  ring->queues = mmap(NULL, ring->queues_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, IORING_OFF_SQ_RING);
  ring->sqes = mmap(NULL, SQES_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, IORING_OFF_SQES);
  if (ring->queues == MAP_FAILED || ring->sqes == MAP_FAILED) {
    close_ring(ring);
    return false;
  }
  ring->sq_head = (unsigned *)(ring->queues + params.sq_off.head);
  ring->sq_tail = (unsigned *)(ring->queues + params.sq_off.tail);
  ring->cq_head = (unsigned *)(ring->queues + params.cq_off.head);
  ring->cq_tail = (unsigned *)(ring->queues + params.cq_off.tail);
  ring->cqes = (struct io_uring_cqe *)(ring->queues + params.cq_off.cqes);
  ring->cq_mask = params.cq_entries - 1;
  unsigned *sqe_indexes = (unsigned *)(ring->queues + params.sq_off.array);
  for (unsigned i = 0; i < MAX_IO_REQUESTS; i++) sqe_indexes[i] = i;
  napi_add_env_cleanup_hook(env, close_ring, ring);
  return true;
}

// Returns how many of `requests` the kernel accepted, and withdraws the rest.
static int submit_requests(io_ring *ring, io_operation operation, const io_request *requests, int count) {
  unsigned start = *ring->sq_tail;
  for (int i = 0; i < count; i++) {
    // Despite O_NONBLOCK, io_uring would retry later instead of failing with EAGAIN. With RWF_NOWAIT, each request
    // completes during submission, which also keeps the requests in order without IOSQE_IO_LINK.
    ring->sqes[(start + i) % MAX_IO_REQUESTS] = (struct io_uring_sqe){
        .opcode = operation == IO_READ ? IORING_OP_READ : IORING_OP_WRITE,
        .fd = requests[i].fd,
        .addr = (uintptr_t)requests[i].bytes,
        .len = requests[i].length,
        .rw_flags = RWF_NOWAIT,
        .user_data = i,
    };
  }
  __atomic_store_n(ring->sq_tail, start + count, __ATOMIC_RELEASE);
  syscall(SYS_io_uring_enter, ring->fd, count, 0, 0, NULL, 0);
  unsigned end = __atomic_load_n(ring->sq_head, __ATOMIC_ACQUIRE);
  __atomic_store_n(ring->sq_tail, end, __ATOMIC_RELEASE);
  return end - start;
}

static void collect_results(io_ring *ring, io_request *requests, int count) {
  unsigned start = *ring->cq_head;
  while (__atomic_load_n(ring->cq_tail, __ATOMIC_ACQUIRE) - start < (unsigned)count)
    syscall(SYS_io_uring_enter, ring->fd, 0, count, IORING_ENTER_GETEVENTS, NULL, 0);
  for (int i = 0; i < count; i++) {
    const struct io_uring_cqe *cqe = &ring->cqes[(start + i) & ring->cq_mask];
    requests[cqe->user_data].result = cqe->res;
  }
  __atomic_store_n(ring->cq_head, start + count, __ATOMIC_RELEASE);
}

static int execute_on_ring(io_operation operation, io_request *requests, int count) {
  io_ring *ring = &thread_ring;
  int submitted_count = ring->queues ? submit_requests(ring, operation, requests, count) : 0;
  if (submitted_count > 0) collect_results(ring, requests, submitted_count);
  return submitted_count;
}

void execute_io_requests(io_operation operation, io_request *requests, int count) {
  // A single request is faster as a plain system call. Submission is partial if the kernel is out of memory.
  for (int i = count > 1 ? execute_on_ring(operation, requests, count) : 0; i < count; i++) {
    io_request *request = &requests[i];
    ssize_t length = operation == IO_READ ? read(request->fd, request->bytes, request->length)
                                          : write(request->fd, request->bytes, request->length);
    request->result = length < 0 ? -errno : length;
  }
}

napi_value probe_io_uring(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  uint8_t unused;
  // A read of 0 bytes consumes no frame. It fails with EOPNOTSUPP before Linux 6.4, where a TAP rejects RWF_NOWAIT.
  io_request request = {.bytes = &unused, .fd = get_int_argument(&args, 0)};
  if (!args.ok) return throw_type_error(env);
  bool is_open = thread_ring.queues || open_ring(env, &thread_ring);
  return create_int32(env, is_open && execute_on_ring(IO_READ, &request, 1) == 1 && request.result == 0);
}
