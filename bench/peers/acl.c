// DPDK's ACL library on five-tuple rules. Usage: acl RULES QUERIES RESULTS, each file holding 32-bit words.
// Prints the build time in seconds, and the lookups per second of the fastest method that this CPU supports.
#include <rte_acl.h>
#include <rte_eal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define BURST 64
#define PASSES 8

typedef struct { uint32_t src, dst, protocol, port; } tuple;
typedef struct { uint8_t protocol, padding[3]; uint32_t src, dst; uint16_t src_port, dst_port; } header;
RTE_ACL_RULE_DEF(rule, 5);

static tuple *read_tuples(const char *path, size_t *count) {
  FILE *file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END)) exit(1);
  *count = ftell(file) / sizeof(tuple);
  tuple *tuples = malloc(*count * sizeof(tuple));
  rewind(file);
  if (fread(tuples, sizeof(tuple), *count, file) != *count) exit(1);
  return tuples;
}

static double get_monotonic_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  char *options[] = {"acl", "--no-huge", "--no-pci", "--no-shconf", "--no-telemetry", "-m", "4096", "--log-level=1", "--force-max-simd-bitwidth=512"};
  if (argc != 4 || rte_eal_init(RTE_DIM(options), options) < 0) return 1;
  size_t rule_count, query_count;
  tuple *rules = read_tuples(argv[1], &rule_count), *queries = read_tuples(argv[2], &query_count);

  double start_seconds = get_monotonic_seconds();
  struct rte_acl_ctx *context = rte_acl_create(&(struct rte_acl_param){"acl", SOCKET_ID_ANY, RTE_ACL_RULE_SZ(5), rule_count});
  for (tuple *r = rules; r < rules + rule_count; r++) {
    struct rule added = {{.category_mask = 1, .priority = 1, .userdata = 1},
                         {{.value.u8 = r->protocol, .mask_range.u8 = 0xff},
                          {.value.u32 = r->src, .mask_range.u32 = 32},
                          {.value.u32 = r->dst, .mask_range.u32 = 32},
                          {.value.u16 = 0, .mask_range.u16 = 65535},
                          {.value.u16 = r->port, .mask_range.u16 = r->port}}};
    if (rte_acl_add_rules(context, (struct rte_acl_rule *)&added, 1)) return 1;
  }
  struct rte_acl_config config = {.num_categories = 1, .num_fields = 5, .defs = {
      {RTE_ACL_FIELD_TYPE_BITMASK, 1, 0, 0, offsetof(header, protocol)},
      {RTE_ACL_FIELD_TYPE_MASK, 4, 1, 1, offsetof(header, src)},
      {RTE_ACL_FIELD_TYPE_MASK, 4, 2, 2, offsetof(header, dst)},
      {RTE_ACL_FIELD_TYPE_RANGE, 2, 3, 3, offsetof(header, src_port)},
      {RTE_ACL_FIELD_TYPE_RANGE, 2, 4, 3, offsetof(header, dst_port)}}};
  if (rte_acl_build(context, &config)) return 1;
  double build_seconds = get_monotonic_seconds() - start_seconds, best_rate = 0;

  header *headers = malloc(query_count * sizeof *headers);
  const uint8_t **inputs = malloc(query_count * sizeof *inputs);
  uint32_t *results = malloc(query_count * sizeof *results);
  for (size_t i = 0; i < query_count; i++) {
    tuple q = queries[i];
    headers[i] = (header){q.protocol, {0}, rte_cpu_to_be_32(q.src), rte_cpu_to_be_32(q.dst), 0, rte_cpu_to_be_16(q.port)};
    inputs[i] = (uint8_t *)(headers + i);
  }
  for (int method = RTE_ACL_CLASSIFY_SCALAR; method <= RTE_ACL_CLASSIFY_AVX512X32; method++) {
    if (rte_acl_set_ctx_classify(context, method)) continue;
    start_seconds = get_monotonic_seconds();
    for (int pass = 0; pass < PASSES; pass++) {
      for (size_t i = 0; i < query_count; i += BURST) rte_acl_classify(context, inputs + i, results + i, BURST, 1);
    }
    best_rate = RTE_MAX(best_rate, PASSES * query_count / (get_monotonic_seconds() - start_seconds));
  }
  printf("%f %f\n", build_seconds, best_rate);
  FILE *out = fopen(argv[3], "wb");
  return !out || fwrite(results, sizeof *results, query_count, out) != query_count || fclose(out);
}
