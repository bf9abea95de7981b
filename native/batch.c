// Batched frame I/O between file descriptors and the caller's buffer.
#include <errno.h>
#include <linux/if_packet.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "addon.h"
#include "io-uring.h"

#define MAX_BATCH MAX_IO_REQUESTS
#define MAX_PORTS 4096
#define VIRTIO_HEADER 10
// Bytes reserved before each frame, so that the caller can reinsert a VLAN tag.
#define HEADROOM 4
// A larger batch would evict its first frames from the CPU cache.
#define BATCH_BYTES (128 << 10)
// A port whose last batch had fewer frames is read with read(), which stops at the first EAGAIN.
#define MIN_URING_READS 4

// How a watched fd is read. A SIGNAL fd is not read: its rx_descriptor has the fd in `length`.
enum { DEVICE, SOCKET, SIGNAL, URING_DEVICE };

// `length` is -errno if the port failed. Frame i starts HEADROOM bytes into slot i of the buffer.
typedef struct { int32_t port, length, vlan_tag; } rx_descriptor;
// `length` becomes -errno if the frame was not sent. A kind other than DEVICE, URING_DEVICE or SOCKET is skipped.
typedef struct { int32_t fd, kind, offset, length; } tx_descriptor;

typedef union {
  uint64_t bits;
  struct { int32_t fd; uint16_t port, kind; };
} event_source;

// The RX ring of each watched packet socket, indexed by port.
static struct { uint8_t *slots; int fd; unsigned next; } rings[MAX_PORTS];
// The frame count of the last batch of each URING_DEVICE, scaled down to BATCH_BYTES and indexed by port.
static uint8_t recent_frame_counts[MAX_PORTS];

napi_value open_event_fd(napi_env env, napi_callback_info info) {
  (void)info;
  return wrap_result(env, eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
}

napi_value open_poller(napi_env env, napi_callback_info info) {
  (void)info;
  return wrap_result(env, epoll_create1(EPOLL_CLOEXEC));
}

napi_value watch_descriptor(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int poller = get_int_argument(&args, 0);
  event_source source = {.fd = get_int_argument(&args, 1), .port = get_int_argument(&args, 2), .kind = get_int_argument(&args, 3)};
  if (!args.ok || ((source.kind == SOCKET || source.kind == URING_DEVICE) && source.port >= MAX_PORTS))
    return throw_type_error(env);
  if (source.kind == SOCKET) {
    uint8_t *slots = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, source.fd, 0);
    if (slots == MAP_FAILED) return wrap_result(env, -1);
    rings[source.port].slots = slots;
    rings[source.port].fd = source.fd;
    rings[source.port].next = 0;
  }
  struct epoll_event event = {.events = EPOLLIN, .data.u64 = source.bits};
  return wrap_result(env, epoll_ctl(poller, EPOLL_CTL_ADD, source.fd, &event));
}

napi_value unwatch_descriptor(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int poller = get_int_argument(&args, 0), fd = get_int_argument(&args, 1);
  if (!args.ok) return throw_type_error(env);
  for (int port = 0; port < MAX_PORTS; port++) {
    if (!rings[port].slots || rings[port].fd != fd) continue;
    munmap(rings[port].slots, RING_BYTES);
    rings[port].slots = NULL;
  }
  return wrap_result(env, epoll_ctl(poller, EPOLL_CTL_DEL, fd, NULL));
}

static int64_t get_now_microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static int report_read_error(event_source source, rx_descriptor *out) {
  if (errno == EAGAIN || errno == EINTR) return 0;
  *out = (rx_descriptor){source.port, -errno, 0};
  return 1;
}

static int read_device(event_source source, uint8_t *slots, size_t slot_size, rx_descriptor *out, int limit) {
  int count = 0;
  for (size_t bytes = 0; count < limit && bytes < BATCH_BYTES; count++) {
    ssize_t length = read(source.fd, slots + count * slot_size + HEADROOM, slot_size - HEADROOM);
    if (length < 0) return count + report_read_error(source, out + count);
    out[count] = (rx_descriptor){source.port, length, 0};
    bytes += length;
  }
  return count;
}

// Submits `read_count` reads at once. Returns the number of rx_descriptors written.
static int read_device_batch(event_source source, uint8_t *slots, size_t slot_size, rx_descriptor *out, int read_count) {
  io_request requests[MAX_BATCH];
  for (int i = 0; i < read_count; i++)
    requests[i] = (io_request){.bytes = slots + i * slot_size + HEADROOM, .fd = source.fd, .length = slot_size - HEADROOM};
  execute_io_requests(IO_READ, requests, read_count);
  int count = 0;
  for (int i = 0; i < read_count; i++) {
    int result = requests[i].result;
    if (result == -EAGAIN || result == -EINTR) continue;
    // A frame that arrived after an earlier read found the queue empty is moved to the first unused slot.
    if (result > 0 && count < i) memcpy(requests[count].bytes, requests[i].bytes, result);
    out[count++] = (rx_descriptor){source.port, result, 0};
    // EINVAL applies to one frame. Any other error applies to the device, and is reported once.
    if (result < 0 && result != -EINVAL) break;
  }
  return count;
}

static int read_uring_device(event_source source, uint8_t *slots, size_t slot_size, rx_descriptor *out, int limit) {
  int recent_count = recent_frame_counts[source.port];
  // The margin lets the batch size grow. Each read beyond the end of the queue is wasted.
  int read_count = recent_count + recent_count / 2;
  int count = recent_count < MIN_URING_READS ? read_device(source, slots, slot_size, out, limit)
                                             : read_device_batch(source, slots, slot_size, out, read_count < limit ? read_count : limit);
  int bytes = 0;
  for (int i = 0; i < count; i++) bytes += out[i].length;
  recent_frame_counts[source.port] = bytes > BATCH_BYTES ? count * BATCH_BYTES / bytes : count;
  return count;
}

static int read_socket(event_source source, uint8_t *slots, size_t slot_size, rx_descriptor *out, int limit) {
  struct mmsghdr messages[MAX_BATCH];
  struct iovec vectors[MAX_BATCH];
  _Alignas(struct cmsghdr) char controls[MAX_BATCH][CMSG_SPACE(sizeof(struct tpacket_auxdata))];
  for (int i = 0; i < limit; i++) {
    vectors[i] = (struct iovec){slots + i * slot_size + HEADROOM, slot_size - HEADROOM};
    messages[i].msg_hdr = (struct msghdr){
        .msg_iov = vectors + i, .msg_iovlen = 1, .msg_control = controls[i], .msg_controllen = sizeof controls[i]};
  }
  // With MSG_TRUNC, msg_len is the frame's full length, even if it exceeds the slot.
  int count = recvmmsg(source.fd, messages, limit, MSG_TRUNC, NULL);
  if (count < 0) return report_read_error(source, out);
  for (int i = 0; i < count; i++) {
    struct cmsghdr *control = CMSG_FIRSTHDR(&messages[i].msg_hdr);
    struct tpacket_auxdata *auxdata = control ? (void *)CMSG_DATA(control) : NULL;
    bool is_tagged = auxdata && auxdata->tp_status & TP_STATUS_VLAN_VALID;
    out[i] = (rx_descriptor){source.port, messages[i].msg_len, is_tagged ? (uint32_t)auxdata->tp_vlan_tpid << 16 | auxdata->tp_vlan_tci : 0};
  }
  return count;
}

// Returns the slot at `lookahead` past the read index, or NULL if the kernel has not filled it.
static struct tpacket2_hdr *get_ring_slot(event_source source, int lookahead) {
  struct tpacket2_hdr *slot = (void *)(rings[source.port].slots + (rings[source.port].next + lookahead) % RING_SLOTS * RING_SLOT_BYTES);
  return __atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER ? slot : NULL;
}

static int read_ring(event_source source, uint8_t *slots, size_t slot_size, rx_descriptor *out, int limit) {
  // A readable socket with an empty ring has a pending error.
  if (!get_ring_slot(source, 0)) return read_socket(source, slots, slot_size, out, 1);
  int count = 0;
  for (struct tpacket2_hdr *slot; count < limit && (slot = get_ring_slot(source, 0));) {
    int run = 0;
    while (count + run < limit && get_ring_slot(source, run) && get_ring_slot(source, run)->tp_status & TP_STATUS_COPY) run++;
    int read_count = run > 0 ? read_socket(source, slots + count * slot_size, slot_size, out + count, run) : 1;
    if (run == 0) {
      uint32_t tag = slot->tp_status & TP_STATUS_VLAN_VALID ? (uint32_t)slot->tp_vlan_tpid << 16 | slot->tp_vlan_tci : 0;
      memcpy(slots + count * slot_size + HEADROOM, (uint8_t *)slot + slot->tp_mac - VIRTIO_HEADER, VIRTIO_HEADER + slot->tp_snaplen);
      // An oversized frame is truncated if the receive queue was full.
      out[count] = (rx_descriptor){source.port, slot->tp_snaplen < slot->tp_len ? -ENOBUFS : (int32_t)(VIRTIO_HEADER + slot->tp_len), tag};
    }
    count += read_count;
    for (int i = 0; i < (read_count > 0 ? read_count : 1); i++, rings[source.port].next++)
      __atomic_store_n(&get_ring_slot(source, 0)->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
  }
  return count;
}

napi_value receive_batch(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  size_t buffer_size, element_count;
  int poller = get_int_argument(&args, 0);
  uint8_t *buffer = get_array_argument(&args, 1, napi_uint8_array, &buffer_size);
  rx_descriptor *rx_descriptors = get_array_argument(&args, 2, napi_int32_array, &element_count);
  int spin_microseconds = get_int_argument(&args, 3), timeout_milliseconds = get_int_argument(&args, 4);
  int capacity = element_count * sizeof(int32_t) / sizeof(rx_descriptor);
  if (!args.ok || capacity < 1 || capacity > MAX_BATCH || buffer_size / capacity <= HEADROOM + RING_SLOT_BYTES)
    return throw_type_error(env);
  size_t slot_size = buffer_size / capacity;

  struct epoll_event events[MAX_BATCH];
  int ready = epoll_wait(poller, events, capacity, 0);
  for (int64_t deadline = ready ? 0 : get_now_microseconds() + spin_microseconds; ready == 0 && get_now_microseconds() < deadline;) {
    sched_yield();
    ready = epoll_wait(poller, events, capacity, 0);
  }
  if (ready == 0) ready = epoll_wait(poller, events, capacity, timeout_milliseconds);
  if (ready < 0) return errno == EINTR ? create_int32(env, 0) : wrap_result(env, ready);

  int count = 0;
  for (int i = 0; i < ready; i++) {
    event_source source = {.bits = events[i].data.u64};
    // The capacity is divided among the ready ports, so that a busy port cannot starve the others.
    int limit = (capacity - count) / (ready - i);
    uint8_t *slots = buffer + count * slot_size;
    if (source.kind == SIGNAL) rx_descriptors[count++] = (rx_descriptor){source.port, source.fd, 0};
    else if (source.kind == SOCKET) count += read_ring(source, slots, slot_size, rx_descriptors + count, limit);
    else if (source.kind == URING_DEVICE) count += read_uring_device(source, slots, slot_size, rx_descriptors + count, limit);
    else count += read_device(source, slots, slot_size, rx_descriptors + count, limit);
  }
  return create_int32(env, count);
}

// Sends the consecutive tx_descriptors whose fd is `run->fd`. Returns the number processed.
static int write_socket(uint8_t *buffer, tx_descriptor *run, int available) {
  struct mmsghdr messages[MAX_BATCH];
  struct iovec vectors[MAX_BATCH];
  int count = 0;
  for (; count < available && count < MAX_BATCH && run[count].fd == run->fd; count++) {
    vectors[count] = (struct iovec){buffer + run[count].offset, run[count].length};
    messages[count].msg_hdr = (struct msghdr){.msg_iov = vectors + count, .msg_iovlen = 1};
  }
  int sent = sendmmsg(run->fd, messages, count, 0);
  if (sent > 0) return sent;
  run->length = -errno;
  return 1;
}

// Sends the consecutive tx_descriptors of kind URING_DEVICE, whatever their fds. Returns the number processed.
static int write_uring_devices(uint8_t *buffer, tx_descriptor *run, int available) {
  io_request requests[MAX_BATCH];
  int count = 0;
  for (; count < available && count < MAX_BATCH && run[count].kind == URING_DEVICE; count++)
    requests[count] = (io_request){.bytes = buffer + run[count].offset, .fd = run[count].fd, .length = run[count].length};
  execute_io_requests(IO_WRITE, requests, count);
  for (int i = 0; i < count; i++) {
    if (requests[i].result < 0) run[i].length = requests[i].result;
  }
  return count;
}

napi_value send_batch(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  size_t buffer_size, element_count;
  uint8_t *buffer = get_array_argument(&args, 0, napi_uint8_array, &buffer_size);
  tx_descriptor *tx_descriptors = get_array_argument(&args, 1, napi_int32_array, &element_count);
  int count = get_int_argument(&args, 2);
  if (!args.ok || count < 0 || count * sizeof(tx_descriptor) > element_count * sizeof(int32_t)) return throw_type_error(env);
  for (tx_descriptor *tx = tx_descriptors; tx < tx_descriptors + count; tx++) {
    if (tx->offset < 0 || tx->length < 0 || (size_t)tx->offset + tx->length > buffer_size) return throw_type_error(env);
  }
  for (tx_descriptor *tx = tx_descriptors; tx < tx_descriptors + count;) {
    if (tx->kind == SOCKET || tx->kind == URING_DEVICE) {
      tx += (tx->kind == SOCKET ? write_socket : write_uring_devices)(buffer, tx, tx_descriptors + count - tx);
      continue;
    }
    if (tx->kind == DEVICE && write(tx->fd, buffer + tx->offset, tx->length) < 0) tx->length = -errno;
    tx++;
  }
  return NULL;
}
