// The Node-API boundary.
#include "addon.h"

#include <errno.h>

arguments get_arguments(napi_env env, napi_callback_info info) {
  arguments args = {.env = env};
  size_t count = MAX_ARGUMENTS;
  args.ok = napi_get_cb_info(env, info, &count, args.values, NULL, NULL) == napi_ok;
  return args;
}

int32_t get_int_argument(arguments *args, int index) {
  int32_t value = 0;
  args->ok &= napi_get_value_int32(args->env, args->values[index], &value) == napi_ok;
  return value;
}

size_t get_size_argument(arguments *args, int index) {
  int64_t value = 0;
  args->ok &= napi_get_value_int64(args->env, args->values[index], &value) == napi_ok && value >= 0;
  return value;
}

void get_string_argument(arguments *args, int index, char *text, size_t size) {
  size_t length = 0;
  args->ok &= napi_get_value_string_utf8(args->env, args->values[index], NULL, 0, &length) == napi_ok && length < size;
  args->ok &= napi_get_value_string_utf8(args->env, args->values[index], text, size, NULL) == napi_ok;
}

void *get_array_argument(arguments *args, int index, napi_typedarray_type type, size_t *length) {
  napi_typedarray_type actual;
  void *data = NULL;
  *length = 0;
  args->ok &= napi_get_typedarray_info(args->env, args->values[index], &actual, length, &data, NULL, NULL) == napi_ok &&
              actual == type;
  return data;
}

napi_value throw_type_error(napi_env env) {
  napi_throw_type_error(env, NULL, "tapwall addon: an argument has the wrong type or is out of range");
  return NULL;
}

napi_value create_int32(napi_env env, int32_t value) {
  napi_value result = NULL;
  napi_create_int32(env, value, &result);
  return result;
}

napi_value wrap_result(napi_env env, long result) { return create_int32(env, result < 0 ? -errno : result); }

#define EXPORT(name, function) {name, NULL, function, NULL, NULL, NULL, napi_enumerable, NULL}

NAPI_MODULE_INIT() {
  const napi_property_descriptor functions[] = {
      EXPORT("openTap", open_tap),
      EXPORT("openPacketSocket", open_packet_socket),
      EXPORT("getInterfaceIndex", get_interface_index),
      EXPORT("getBoundIndex", get_bound_index),
      EXPORT("openNetlink", open_netlink),
      EXPORT("countPrograms", count_programs),
      EXPORT("close", close_descriptor),
      EXPORT("lockFile", lock_file),
      EXPORT("adviseHugePages", advise_huge_pages),
      EXPORT("openEventFd", open_event_fd),
      EXPORT("openPoller", open_poller),
      EXPORT("watch", watch_descriptor),
      EXPORT("unwatch", unwatch_descriptor),
      EXPORT("getNamespaceCookie", get_namespace_cookie),
      EXPORT("probeIoUring", probe_io_uring),
      EXPORT("receive", receive_batch),
      EXPORT("send", send_batch),
      EXPORT("listenUnix", listen_unix),
      EXPORT("acceptUnix", accept_unix),
      EXPORT("receiveMessage", receive_message),
      EXPORT("isEventDescriptor", is_event_descriptor),
      EXPORT("readEvent", read_event),
      EXPORT("writeEvent", write_event),
      EXPORT("closeInBackground", close_in_background),
      EXPORT("shutDownListener", shut_down_listener),
      EXPORT("mapRegion", map_region),
      EXPORT("unmapRegion", unmap_region),
      EXPORT("viewRegion", view_region),
      EXPORT("copy", copy_batch),
  };
  napi_define_properties(env, exports, sizeof functions / sizeof *functions, functions);
  return exports;
}
