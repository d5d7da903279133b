// A solver with a common leak. It knows nothing of clmem.
//
// Each call makes a context and releases it. But the kernel cache, like those of many OpenCL libraries,
// has an entry for each context and lasts until the MEX file is cleared. Each entry keeps its context alive.
#include "ensemble.h"

#include <map>

static void check(cl_int status, const char *what) {
    if (status != CL_SUCCESS) mexErrMsgIdAndTxt("solver:opencl", "%s failed with %d.", what, status);
}

static struct KernelCache {
    std::map<cl_context, cl_kernel> kernels;
    ~KernelCache() {
        for (auto &entry : kernels) clReleaseKernel(entry.second);
    }
} cache;

static cl_kernel build_kernel(cl_context context) {
    auto found = cache.kernels.find(context);
    if (found != cache.kernels.end()) return found->second;
    const char *source = LORENZ;
    cl_int status;
    cl_program program = clCreateProgramWithSource(context, 1, &source, nullptr, &status);
    check(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr), "clBuildProgram");
    cl_kernel kernel = clCreateKernel(program, "advance", &status);
    clReleaseProgram(program);
    check(status, "clCreateKernel");
    return cache.kernels[context] = kernel;
}

// The first GPU, or else any device.
static cl_device_id pick_device() {
    cl_platform_id platforms[8];
    cl_uint count = 0;
    check(clGetPlatformIDs(8, platforms, &count), "clGetPlatformIDs");
    cl_device_id device = nullptr;
    const cl_device_type types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL};
    for (cl_device_type type : types)
        for (cl_uint i = 0; i < count && i < 8; i++)
            if (clGetDeviceIDs(platforms[i], type, 1, &device, nullptr) == CL_SUCCESS) return device;
    check(CL_DEVICE_NOT_FOUND, "clGetDeviceIDs");
    return nullptr;
}

void mexFunction(int, mxArray *results[], int count, const mxArray *arguments[]) {
    results[0] = initial_state(count, arguments);
    cl_int status;
    cl_device_id device = pick_device();
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    check(status, "clCreateContext");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    check(status, "clCreateCommandQueue");
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes_of(results[0]), nullptr, &status);
    check(status, "clCreateBuffer");

    status = advance(queue, build_kernel(context), buffer, results[0]);

    clReleaseMemObject(buffer);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    check(status, "The launch");
}
