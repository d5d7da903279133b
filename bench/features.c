/* Times the functions of the C API with few objects alive, and with many. */
#include "../tests/fixtures/common.h"
#include "clock.h"
#include "median.h"
#include <clmem.h>

#define TIME(call) \
    do { \
        double times[5]; \
        for (size_t i = 0; i < COUNT(times); i++) { \
            double start = seconds_now(); \
            REQUIRE(call); \
            times[i] = 1e3 * (seconds_now() - start); \
        } \
        printf("%6d buffers, %s: %.4f ms\n", alive, #call, median(times, COUNT(times))); \
    } while (0)

int main(void) {
    struct clmem_stats_t stats;
    cl_context context = new_context();
    for (int alive = 0, wanted = 50; wanted <= 500000; wanted *= 100) {
        for (; alive < wanted; alive++) new_buffer(context, 16);
        TIME(*clmem_report());
        TIME(*clmem_report_html());
        TIME(*clmem_snapshot_json());
        TIME(!clmem_stats(&stats, sizeof stats));
        TIME(!clmem_scope_push("step") && !clmem_scope_pop());
        TIME(!clmem_purge(CLMEM_PURGE_KERNELS));
    }
    return 0;
}
