// madvise() for typed arrays.
#include <sys/mman.h>
#include <unistd.h>

#include "addon.h"

napi_value advise_huge_pages(napi_env env, napi_callback_info info) {
  arguments args = get_arguments(env, info);
  size_t element_count;
  uintptr_t start = (uintptr_t)get_array_argument(&args, 0, napi_int32_array, &element_count);
  if (!args.ok) return throw_type_error(env);
  uintptr_t page = start & -(uintptr_t)sysconf(_SC_PAGESIZE);
  return wrap_result(env, madvise((void *)page, start - page + element_count * sizeof(int32_t), MADV_HUGEPAGE));
}
