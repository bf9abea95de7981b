// System calls for live ports. The addon does not parse frames. src/devices/addon.ts declares its types.
#pragma once

#include <node_api.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_ARGUMENTS 6
// PACKET_RX_RING layout. An oversized frame occupies one slot, and its full copy is in the socket's receive queue.
#define RING_SLOT_BYTES 512
#define RING_SLOTS 2048
#define RING_BYTES (RING_SLOTS * RING_SLOT_BYTES)

// A call's arguments. On error, the getters set `ok` to false, so the caller needs only one check.
typedef struct {
  napi_env env;
  napi_value values[MAX_ARGUMENTS];
  bool ok;
} arguments;

arguments get_arguments(napi_env env, napi_callback_info info);
int32_t get_int_argument(arguments *args, int index);
size_t get_size_argument(arguments *args, int index);
void get_string_argument(arguments *args, int index, char *text, size_t size);
void *get_array_argument(arguments *args, int index, napi_typedarray_type type, size_t *length);

napi_value throw_type_error(napi_env env);
napi_value create_int32(napi_env env, int32_t value);
// Returns a system call's `result`, or -errno if it is negative.
napi_value wrap_result(napi_env env, long result);
// Returns `fd` if `is_configured`. Otherwise closes it and returns -errno.
napi_value wrap_fd(napi_env env, int fd, bool is_configured);

// Interrupts blocking system calls on this thread until stop_watchdog. Returns false and sets errno if the timer fails.
bool start_watchdog(void);
void stop_watchdog(void);
// Frees the timer of a thread that is about to exit.
void delete_watchdog(void);

napi_value open_tap(napi_env env, napi_callback_info info);
napi_value open_packet_socket(napi_env env, napi_callback_info info);
napi_value get_interface_index(napi_env env, napi_callback_info info);
napi_value get_bound_index(napi_env env, napi_callback_info info);
napi_value get_namespace_cookie(napi_env env, napi_callback_info info);
napi_value unwatch_descriptor(napi_env env, napi_callback_info info);
napi_value open_netlink(napi_env env, napi_callback_info info);
napi_value count_programs(napi_env env, napi_callback_info info);
napi_value close_descriptor(napi_env env, napi_callback_info info);
napi_value lock_file(napi_env env, napi_callback_info info);
napi_value advise_huge_pages(napi_env env, napi_callback_info info);
napi_value open_event_fd(napi_env env, napi_callback_info info);
napi_value open_poller(napi_env env, napi_callback_info info);
napi_value watch_descriptor(napi_env env, napi_callback_info info);
napi_value probe_io_uring(napi_env env, napi_callback_info info);
napi_value receive_batch(napi_env env, napi_callback_info info);
napi_value send_batch(napi_env env, napi_callback_info info);
napi_value listen_unix(napi_env env, napi_callback_info info);
napi_value accept_unix(napi_env env, napi_callback_info info);
napi_value receive_message(napi_env env, napi_callback_info info);
napi_value is_event_descriptor(napi_env env, napi_callback_info info);
napi_value read_event(napi_env env, napi_callback_info info);
napi_value write_event(napi_env env, napi_callback_info info);
napi_value close_in_background(napi_env env, napi_callback_info info);
napi_value shut_down_listener(napi_env env, napi_callback_info info);
napi_value map_region(napi_env env, napi_callback_info info);
napi_value unmap_region(napi_env env, napi_callback_info info);
napi_value view_region(napi_env env, napi_callback_info info);
napi_value copy_batch(napi_env env, napi_callback_info info);
