// Opens and queries network devices. TAPs and packet sockets carry a virtio-net header before each frame.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/netlink.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "addon.h"

#define SOCKET_BUFFER_BYTES (4 << 20)

napi_value wrap_fd(napi_env env, int fd, bool is_configured) {
  napi_value result = wrap_result(env, is_configured ? fd : -1);
  if (!is_configured && fd >= 0) close(fd);
  return result;
}

static bool set_option(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

napi_value open_tap(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
  get_string_argument(&args, 0, request.ifr_name, IFNAMSIZ);
  if (!args.ok) return throw_type_error(env);
  // A persistent TAP retains the header size set by its previous user.
  int header_size = sizeof(struct virtio_net_hdr);
  int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
  return wrap_fd(env, fd,
                fd >= 0 && ioctl(fd, TUNSETIFF, &request) == 0 && ioctl(fd, TUNSETVNETHDRSZ, &header_size) == 0 &&
                    ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN) == 0);
}

napi_value open_packet_socket(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int index = get_int_argument(&args, 0), mark = get_int_argument(&args, 1);
  if (!args.ok) return throw_type_error(env);
  struct sockaddr_ll address = {.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL), .sll_ifindex = index};
  struct packet_mreq promiscuous = {.mr_ifindex = index, .mr_type = PACKET_MR_PROMISC};
  struct tpacket_req ring = {1 << 16, RING_BYTES >> 16, RING_SLOT_BYTES, RING_SLOTS};
  // With protocol 0, the socket receives nothing before bind(), which excludes other devices' frames.
  int fd = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return wrap_result(env, fd);
  // SO_RCVBUFFORCE and SO_SNDBUFFORCE are not permitted in a user namespace.
  if (!set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER_BYTES)) set_option(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER_BYTES);
  if (!set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER_BYTES)) set_option(fd, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES);
  return wrap_fd(env, fd,
                set_option(fd, SOL_PACKET, PACKET_VNET_HDR, 1) && set_option(fd, SOL_PACKET, PACKET_AUXDATA, 1) &&
                    set_option(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1) && set_option(fd, SOL_SOCKET, SO_MARK, mark) &&
                    set_option(fd, SOL_PACKET, PACKET_VERSION, TPACKET_V2) && set_option(fd, SOL_PACKET, PACKET_COPY_THRESH, 1) &&
                    setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &ring, sizeof ring) == 0 &&
                    bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                    setsockopt(fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &promiscuous, sizeof promiscuous) == 0);
}

napi_value get_interface_index(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  char name[IFNAMSIZ];
  get_string_argument(&args, 0, name, sizeof name);
  return args.ok ? create_int32(env, if_nametoindex(name)) : throw_type_error(env);
}

napi_value get_bound_index(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int fd = get_int_argument(&args, 0);
  if (!args.ok) return throw_type_error(env);
  struct sockaddr_ll address = {0};
  socklen_t size = sizeof address;
  return create_int32(env, getsockname(fd, (struct sockaddr *)&address, &size) == 0 ? address.sll_ifindex : -1);
}

napi_value open_netlink(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int protocol = get_int_argument(&args, 0);
  struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = get_int_argument(&args, 1)};
  if (!args.ok) return throw_type_error(env);
  int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
  return wrap_fd(env, fd, fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0);
}

napi_value count_programs(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  union bpf_attr request;
  memset(&request, 0, sizeof request);
  // Headers older than tcx lack target_ifindex, which is an alias of target_fd.
  request.query.target_fd = get_int_argument(&args, 0);
  request.query.attach_type = get_int_argument(&args, 1);
  if (!args.ok) return throw_type_error(env);
  long result = syscall(SYS_bpf, BPF_PROG_QUERY, &request, sizeof request);
  return wrap_result(env, result < 0 ? result : (long)request.query.prog_cnt);
}

napi_value close_descriptor(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int fd = get_int_argument(&args, 0);
  return args.ok ? wrap_result(env, close(fd)) : throw_type_error(env);
}

napi_value lock_file(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  int fd = get_int_argument(&args, 0);
  return args.ok ? wrap_result(env, flock(fd, LOCK_EX | LOCK_NB)) : throw_type_error(env);
}

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71
#endif

napi_value get_namespace_cookie(napi_env env, napi_callback_info info) {
  (void)info;
  uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return wrap_result(env, fd);
  getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
  close(fd);
  return create_int32(env, cookie & INT32_MAX);
}
