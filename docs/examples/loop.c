/* The example of docs/fast-loop.md. Every call creates a context and compiles its kernel. Nothing leaks. */
#include "example.h"
#include <time.h>

static void solve(cl_device_id device) {
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_kernel kernel = build_kernel(context);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 4096, NULL, NULL);
    launch(queue, kernel, buffer, NULL);
    clReleaseMemObject(buffer);
    clReleaseKernel(kernel);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(void) {
    cl_device_id device = first_device();
    double start = milliseconds(), second = 0;
    for (int call = 0; call < 100; call++) {
        solve(device);
        if (call == 0) second = milliseconds();
    }
    printf("first call %.1f ms, later calls %.3f ms each\n", second - start, (milliseconds() - second) / 99);
}
