/* The example of docs/reports.md and docs/viewing.md. Every call of solve leaks a kernel and a buffer, and those keep
 * its context alive. It names a scope, so link it with -lclmem -lOpenCL. */
#include "example.h"
#include <clmem.h>

static cl_mem make_field(cl_context context, cl_command_queue queue, size_t bytes) {
    cl_mem field = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
    check(clEnqueueFillBuffer(queue, field, &(float){1}, sizeof(float), 0, bytes, 0, NULL, NULL));
    check(clFinish(queue));
    return field;
}

static void smooth(cl_context context, cl_command_queue queue, cl_kernel kernel, size_t bytes) {
    cl_mem scratch = make_field(context, queue, bytes);
    launch(queue, kernel, scratch, NULL);
    clReleaseMemObject(scratch);
}

static void solve(cl_device_id device) {
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_kernel kernel = build_kernel(context);
    clmem_scope_push("solve");
    make_field(context, queue, 24 * MIB);
    cl_mem grid = make_field(context, queue, 64 * MIB);
    for (size_t level = 1; level <= 3; level++) smooth(context, queue, kernel, level * 40 * MIB);
    clReleaseMemObject(grid);
    clmem_scope_pop();
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
}

int main(void) {
    cl_device_id device = first_device();
    for (int call = 0; call < 6; call++) solve(device);
}
