/* Helpers for the manual's example programs. Each program exits with status 1 when an OpenCL call fails. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)

static const char *SOURCE = "kernel void advance(global float *y) { y[get_global_id(0)] *= 0.9f; }";

static inline void check(cl_int status) {
    if (status == CL_SUCCESS) return;
    fprintf(stderr, "OpenCL error %d\n", status);
    exit(1);
}

static inline cl_device_id first_device(void) {
    cl_platform_id platforms[8];
    cl_uint count = 0;
    check(clGetPlatformIDs(8, platforms, &count));
    cl_device_id device = NULL;
    for (cl_uint i = 0; i < count && i < 8 && !device; i++)
        clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    check(device ? CL_SUCCESS : CL_DEVICE_NOT_FOUND);
    return device;
}

static inline cl_kernel build_kernel(cl_context context) {
    cl_int status;
    cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, &status);
    check(status);
    check(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "advance", &status);
    check(status);
    clReleaseProgram(program);
    return kernel;
}

/* Runs the kernel on the first 1,024 floats of the buffer and waits for it. `event` may be null. */
static inline void launch(cl_command_queue queue, cl_kernel kernel, cl_mem buffer, cl_event *event) {
    size_t items = 1024;
    check(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, event));
    check(clFinish(queue));
}
