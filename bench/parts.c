/* Times a pool's part beside an allocation of its own, on the stand-in for CUDA's driver. Each result is a line: a name,
 * and nanoseconds. The part is timed only if clmem is loaded. */
#include "../tests/cuda/cuda_api.h"
#include "time_of.h"
#include <clmem.h>

static __typeof__(clmem_pool_take_part) *take;
static __typeof__(clmem_pool_return) *give_back;
static Handle block;

static void allocate_free(long count) {
    Handle memory;
    while (count--) {
        OK(cuMemAlloc_v2(&memory, 4 * KIB));
        OK(cuMemFree_v2(memory));
    }
}

/* Each part lies `stride` bytes past the last. */
static void take_return(long count, size_t stride) {
    static size_t offset = 4 * KIB;
    while (count--) {
        void *part = (void *)(block + (offset += stride));
        OK(take("arena", part, 16));
        OK(give_back("arena", part));
    }
}

static void same_part(long count) { take_return(count, 0); }
static void new_parts(long count) { take_return(count, 16); }

int main(void) {
    Handle context;
    OK(cuInit(0));
    OK(cuCtxCreate_v2(&context, 0, 0));
    OK(cuMemAlloc_v2(&block, 256 * MIB));
    printf("allocation %f\n", time_of(allocate_free));
    take = dlsym(RTLD_DEFAULT, "clmem_pool_take_part"), give_back = dlsym(RTLD_DEFAULT, "clmem_pool_return");
    if (take) printf("part %f\n", time_of(same_part));
    if (take) printf("new_part %f\n", time_of(new_parts));
    return 0;
}
