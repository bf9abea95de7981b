// The vhost-user socket and the file descriptors received on it. No call blocks on a front end.
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "addon.h"

#define MAX_DESCRIPTORS 8

napi_value listen_unix(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  get_string_argument(&args, 0, address.sun_path, sizeof address.sun_path);
  if (!args.ok) return throw_type_error(env);
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  // The socket file inherits the fd's mode, so other users never have access.
  return wrap_fd(env, fd,
                fd >= 0 && fchmod(fd, 0600) == 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 4) == 0);
}

napi_value accept_unix(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int fd = get_int_argument(&args, 0);
  return args.ok ? wrap_result(env, accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) : throw_type_error(env);
}

napi_value receive_message(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  struct iovec bytes;
  size_t element_count;
  int fd = get_int_argument(&args, 0);
  bytes.iov_base = get_array_argument(&args, 1, napi_uint8_array, &bytes.iov_len);
  int32_t *descriptors = get_array_argument(&args, 2, napi_int32_array, &element_count);
  if (!args.ok || element_count != MAX_DESCRIPTORS) return throw_type_error(env);
  _Alignas(struct cmsghdr) char control_buffer[CMSG_SPACE(MAX_DESCRIPTORS * sizeof(int))];
  struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1, .msg_control = control_buffer, .msg_controllen = sizeof control_buffer};
  memset(descriptors, -1, MAX_DESCRIPTORS * sizeof(int));
  // The kernel closes descriptors beyond MAX_DESCRIPTORS in this call, and one of them may linger.
  ssize_t length = start_watchdog() ? recvmsg(fd, &message, MSG_CMSG_CLOEXEC) : -1;
  stop_watchdog();
  if (length < 0) return wrap_result(env, length);
  struct cmsghdr *control = CMSG_FIRSTHDR(&message);
  if (control && control->cmsg_type == SCM_RIGHTS) memcpy(descriptors, CMSG_DATA(control), control->cmsg_len - CMSG_LEN(0));
  for (int i = 0; i < MAX_DESCRIPTORS && descriptors[i] >= 0; i++) fcntl(descriptors[i], F_SETFL, O_NONBLOCK);
  return create_int32(env, length);
}

// True for an eventfd, pipe or socket. I/O on other files can sleep uninterruptibly, where the watchdog has no effect.
napi_value is_event_descriptor(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int fd = get_int_argument(&args, 0);
  if (!args.ok) return throw_type_error(env);
  struct statx status;
  if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) < 0) return create_int32(env, false);
  int type = status.stx_mode & S_IFMT;
  return create_int32(env, type == 0 || type == S_IFIFO || type == S_IFSOCK);
}

static napi_value transfer_event(napi_env env, napi_callback_info info, bool is_write) {
  arguments args = get_arguments(env, info);
  int fd = get_int_argument(&args, 0);
  if (!args.ok) return throw_type_error(env);
  uint64_t counter = 1;
  ssize_t length = -1;
  if (start_watchdog()) length = is_write ? write(fd, &counter, sizeof counter) : read(fd, &counter, sizeof counter);
  stop_watchdog();
  return wrap_result(env, length);
}

napi_value read_event(napi_env env, napi_callback_info info) { return transfer_event(env, info, false); }

napi_value write_event(napi_env env, napi_callback_info info) { return transfer_event(env, info, true); }

static void *run_close(void *fd) {
  start_watchdog();
  close((intptr_t)fd);
  delete_watchdog();
  return NULL;
}

// close() can linger on a socket, including one still queued in `fd`, flush a file or free gigabytes of memory.
static void start_close_thread(intptr_t fd) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, run_close, (void *)fd) == 0) pthread_detach(thread);
  else run_close((void *)fd);
}

napi_value close_in_background(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int fd = get_int_argument(&args, 0);
  if (!args.ok) return throw_type_error(env);
  start_close_thread(fd);
  return NULL;
}

napi_value shut_down_listener(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int listener = get_int_argument(&args, 0);
  if (!args.ok) return throw_type_error(env);
  shutdown(listener, SHUT_RD);
  for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) start_close_thread(fd);
  return NULL;
}
