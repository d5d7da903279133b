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

static void take_return(long count) {
    void *part = (void *)(block + 4 * KIB);
    while (count--) {
        OK(take("arena", part, 4 * KIB));
        OK(give_back("arena", part));
    }
}

int main(void) {
    Handle context;
    OK(cuInit(0));
    OK(cuCtxCreate_v2(&context, 0, 0));
    OK(cuMemAlloc_v2(&block, MIB));
    printf("allocation %f\n", time_of(allocate_free));
    take = dlsym(RTLD_DEFAULT, "clmem_pool_take_part"), give_back = dlsym(RTLD_DEFAULT, "clmem_pool_return");
    if (take) printf("part %f\n", time_of(take_return));
    return 0;
}
