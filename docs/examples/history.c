/* The example of docs/out-of-memory.md. It saves a copy of its grid after every step, and frees them all at the end. */
#include "example.h"

enum { STEPS = 40 };

static cl_mem save_copy(cl_context context, cl_command_queue queue, cl_mem grid) {
    cl_int status;
    cl_mem copy = clCreateBuffer(context, CL_MEM_READ_WRITE, 16 * MIB, NULL, &status);
    check(status);
    check(clEnqueueCopyBuffer(queue, grid, copy, 0, 0, 16 * MIB, 0, NULL, NULL));
    return copy;
}

int main(int count, char **arguments) {
    int kept = count > 1 ? atoi(arguments[1]) : STEPS; /* How many of the latest copies to keep. */
    if (kept < 1 || kept > STEPS) kept = STEPS;
    cl_device_id device = first_device();
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_kernel kernel = build_kernel(context);
    cl_mem grid = clCreateBuffer(context, CL_MEM_READ_WRITE, 16 * MIB, NULL, NULL);

    cl_mem copies[STEPS] = {0};
    for (int step = 0; step < STEPS; step++) {
        launch(queue, kernel, grid, NULL);
        if (copies[step % kept]) clReleaseMemObject(copies[step % kept]);
        copies[step % kept] = save_copy(context, queue, grid);
    }
    clFinish(queue);

    for (int i = 0; i < kept; i++) clReleaseMemObject(copies[i]);
    clReleaseMemObject(grid);
    clReleaseKernel(kernel);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
}
