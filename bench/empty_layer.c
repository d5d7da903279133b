/* A layer that hooks nothing: what the loader's layer mechanism costs by itself. */
#include <stddef.h>

static void *table[1];

int clGetLayerInfo(unsigned name, size_t size, unsigned *value, size_t *size_out) {
    *value = 100;
    return 0;
}

int clInitLayer(unsigned count, void *target, unsigned *count_out, void ***table_out) {
    *count_out = 1;
    *table_out = table;
    return 0;
}
