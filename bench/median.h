/* What the benchmarks share. It sorts its argument. */
#include <stdlib.h>

static inline int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline double median(double *figures, size_t count) {
    qsort(figures, count, sizeof *figures, by_value);
    return figures[count / 2];
}
