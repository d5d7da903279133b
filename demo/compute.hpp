// A small header-only library in the manner of VexCL or Boost.Compute. Destructors release everything that it makes,
// and it builds its kernel only once for each context.
#pragma once
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <map>
#include <stdexcept>
#include <string>

namespace compute {

inline void check(cl_int status, const char *what) {
    if (status != CL_SUCCESS) throw std::runtime_error(what + (" failed with " + std::to_string(status)));
}

// A context and a queue on the first device.
struct device {
    cl_context context;
    cl_command_queue queue;

    device() {
        cl_platform_id platforms[8];
        cl_uint count = 0;
        check(clGetPlatformIDs(8, platforms, &count), "clGetPlatformIDs");
        cl_device_id id = nullptr;
        for (cl_uint i = 0; i < count && i < 8 && !id; i++) clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &id, nullptr);
        cl_int status;
        context = clCreateContext(nullptr, 1, &id, nullptr, nullptr, &status);
        check(status, "clCreateContext");
        queue = clCreateCommandQueue(context, id, 0, &status);
    }
    device(const device &) = delete;
    ~device() {
        clReleaseCommandQueue(queue);
        clReleaseContext(context);
    }
};

// Each kernel keeps its context alive until the cache is destroyed, which is at exit.
struct kernel_cache {
    std::map<cl_context, cl_kernel> kernels;

    cl_kernel get(cl_context context) {
        cl_kernel &kernel = kernels[context];
        if (kernel) return kernel;
        const char *source = "kernel void scale(global float *y, float by) { y[get_global_id(0)] *= by; }";
        cl_int status;
        cl_program program = clCreateProgramWithSource(context, 1, &source, nullptr, &status);
        check(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr), "clBuildProgram");
        kernel = clCreateKernel(program, "scale", &status);
        clReleaseProgram(program);
        return kernel;
    }
    ~kernel_cache() {
        for (auto &entry : kernels) clReleaseKernel(entry.second);
    }
};

class vector {
    const device &on;
    size_t length;
    cl_mem memory;

public:
    vector(const device &on, float *values, size_t length) : on(on), length(length) {
        cl_int status;
        memory = clCreateBuffer(on.context, CL_MEM_COPY_HOST_PTR, length * sizeof(float), values, &status);
        check(status, "clCreateBuffer");
    }
    vector(const vector &) = delete;
    ~vector() { clReleaseMemObject(memory); }

    void operator*=(float factor) {
        static kernel_cache cache;
        cl_kernel kernel = cache.get(on.context);
        clSetKernelArg(kernel, 0, sizeof memory, &memory);
        clSetKernelArg(kernel, 1, sizeof factor, &factor);
        check(clEnqueueNDRangeKernel(on.queue, kernel, 1, nullptr, &length, nullptr, 0, nullptr, nullptr), "the launch");
    }

    void copy_to(float *values) const {
        size_t bytes = length * sizeof(float);
        check(clEnqueueReadBuffer(on.queue, memory, CL_TRUE, 0, bytes, values, 0, nullptr, nullptr), "the read");
    }
};

}  // namespace compute
