/* Times a call that takes less than a few microseconds. */
#include "clock.h"
#include <malloc.h>

static double now(void) { return 1e9 * seconds_now(); }

/* Uses up the heap's free blocks. Which of them a start-up happens to leave can add a third to PoCL's whole call, in
 * its calloc. Without them every way of running has the quickest case, which is the one that a bare run has anyway. */
static void fill_heap_holes(void) {
    struct mallinfo2 heap = mallinfo2();
    for (size_t smallest_blocks = (heap.fordblks - heap.keepcost) / 32; smallest_blocks > 0; smallest_blocks--) {
        void *volatile filler = malloc(1);
        (void)filler;
    }
}

/* Nanoseconds for each repetition, in the quickest of 15 batches of 10 ms: a shared machine only ever adds time. */
static double time_of(void (*repeat)(long)) {
    repeat(1000);
    fill_heap_holes();
    double start = now();
    repeat(2000);
    double best = (now() - start) / 2000;
    long count = 1e7 / best + 1;
    for (int batch = 0; batch < 15; batch++) {
        start = now();
        repeat(count);
        double each = (now() - start) / count;
        if (batch == 0 || each < best) best = each;
    }
    return best;
}
