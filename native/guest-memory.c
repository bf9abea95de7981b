// Maps vhost-user guests' memory, copies to and from it, and recovers from SIGBUS in it.
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "addon.h"

// Two tables of 8 regions for each of 4,096 ports, since a new table is mapped before the old one is unmapped.
#define MAX_REGIONS (1 << 16)

typedef struct { uint8_t *base; size_t size; volatile uint8_t *fault_flag; } region;
// Doubles, because an offset into a guest's memory can exceed 32 bits.
typedef struct { double region, offset, buffer_offset, length; } copy_request;

// Accessed only by the forwarding thread.
static region regions[MAX_REGIONS];

static struct sigaction previous_sigbus_action;

// A page that its file cannot back raises SIGBUS, in C or in JavaScript. Zeroed memory replaces the whole region, so
// that the access completes and views stay valid. The size of a hugetlbfs region is a multiple of its page size.
static void handle_sigbus(int signal_number, siginfo_t *info, void *context) {
  (void)context;
  bool is_fault = info->si_code > 0;
  for (region *candidate = regions; is_fault && candidate < regions + MAX_REGIONS; candidate++) {
    if ((uintptr_t)info->si_addr - (uintptr_t)candidate->base >= candidate->size) continue;
    *candidate->fault_flag = 1;
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (mmap(candidate->base, candidate->size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED) return;
  }
  // Any other SIGBUS goes to the previous handler. A faulting instruction is re-executed on return.
  sigaction(signal_number, &previous_sigbus_action, NULL);
  if (!is_fault) raise(signal_number);
}

static void install_sigbus_handler(void) {
  sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = handle_sigbus, .sa_flags = SA_SIGINFO}, &previous_sigbus_action);
}

napi_value map_region(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int fd = get_int_argument(&args, 0);
  size_t size = get_size_argument(&args, 1), flag_count;
  uint8_t *fault_flag = get_array_argument(&args, 2, napi_uint8_array, &flag_count);
  if (!args.ok || flag_count != 1) return throw_type_error(env);
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install_sigbus_handler);
  int id = 0;
  while (id < MAX_REGIONS && regions[id].base) id++;
  if (id == MAX_REGIONS) return create_int32(env, -ENOMEM);
  void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
  if (base == MAP_FAILED) return wrap_result(env, -1);
  madvise(base, size, MADV_DONTDUMP);
  regions[id] = (region){base, size, fault_flag};
  return create_int32(env, id);
}

static void *release_region(void *old) {
  munmap(((region *)old)->base, ((region *)old)->size);
  free(old);
  return NULL;
}

// munmap() of several gigabytes is slow, so it runs on a detached thread.
napi_value unmap_region(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  size_t id = get_size_argument(&args, 0);
  region *old = args.ok && id < MAX_REGIONS && regions[id].base ? malloc(sizeof(region)) : NULL;
  if (!old) return throw_type_error(env);
  *old = regions[id];
  regions[id] = (region){0};
  pthread_t thread;
  if (pthread_create(&thread, NULL, release_region, old) == 0) pthread_detach(thread);
  else release_region(old);
  return NULL;
}

// Returns the address of `offset` in region `id`, or NULL if the range is out of bounds or an argument is NaN.
static uint8_t *resolve_range(double id, double offset, double length) {
  if (!(id >= 0 && id < MAX_REGIONS && offset >= 0 && length >= 0)) return NULL;
  region *mapping = regions + (int)id;
  return mapping->base && offset + length <= (double)(int64_t)mapping->size ? mapping->base + (int64_t)offset : NULL;
}

napi_value view_region(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  size_t id = get_size_argument(&args, 0), offset = get_size_argument(&args, 1), length = get_size_argument(&args, 2);
  uint8_t *start = args.ok ? resolve_range(id, offset, length) : NULL;
  napi_value view;
  if (!start || napi_create_external_arraybuffer(env, start, length, NULL, NULL, &view) != napi_ok)
    return throw_type_error(env);
  return view;
}

napi_value copy_batch(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  size_t size, element_count;
  uint8_t *buffer = get_array_argument(&args, 0, napi_uint8_array, &size);
  copy_request *copies = get_array_argument(&args, 1, napi_float64_array, &element_count);
  size_t count = get_size_argument(&args, 2);
  int is_to_guest = get_int_argument(&args, 3);
  if (!args.ok || count > element_count * sizeof(double) / sizeof(copy_request)) return throw_type_error(env);
  // These cache lines are owned by the guest's core, so all are prefetched before the first copy.
  for (copy_request *request = copies; request < copies + count; request++) {
    uint8_t *guest_bytes = resolve_range(request->region, request->offset, request->length);
    if (!guest_bytes || !(request->buffer_offset >= 0 && request->buffer_offset + request->length <= (double)(int64_t)size))
      return throw_type_error(env);
    if (is_to_guest) {
      __builtin_prefetch(guest_bytes, 1);
      __builtin_prefetch(guest_bytes + 63, 1);
    } else {
      __builtin_prefetch(guest_bytes);
      __builtin_prefetch(guest_bytes + 63);
    }
  }
  for (copy_request *request = copies; request < copies + count; request++) {
    uint8_t *guest_bytes = regions[(int)request->region].base + (int64_t)request->offset;
    uint8_t *local_bytes = buffer + (int64_t)request->buffer_offset;
    memcpy(is_to_guest ? guest_bytes : local_bytes, is_to_guest ? local_bytes : guest_bytes, (int64_t)request->length);
  }
  return NULL;
}
