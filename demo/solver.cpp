// A MEX solver with a common leak: y = solver(x) takes one Euler step of y' = -y on an OpenCL device.
//
// Each call makes a context and releases it, but the kernel cache outlives the call and keeps that
// context alive. Compile with -DCORRECTED to empty the cache first. solver() prints clmem's report.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <clmem.h>
#include <mex.h>

#include <map>

static std::map<cl_context, cl_kernel> kernel_cache;

static void check(cl_int status, const char *what) {
    if (status != CL_SUCCESS) mexErrMsgIdAndTxt("solver:opencl", "%s failed with %d", what, status);
}

static cl_device_id first_device() {
    cl_platform_id platforms[8];
    cl_uint count = 0;
    check(clGetPlatformIDs(8, platforms, &count), "clGetPlatformIDs");
    cl_device_id device = nullptr;
    for (cl_uint i = 0; i < count && i < 8 && !device; i++)
        clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, nullptr);
    return device;
}

static cl_kernel build_kernel(cl_context context) {
    cl_kernel &kernel = kernel_cache[context];
    if (kernel) return kernel;
    const char *source = "kernel void euler(global float *y) { y[get_global_id(0)] *= 0.9f; }";
    cl_int status;
    cl_program program = clCreateProgramWithSource(context, 1, &source, nullptr, &status);
    check(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr), "clBuildProgram");
    kernel = clCreateKernel(program, "euler", &status);
    check(status, "clCreateKernel");
    clReleaseProgram(program);
    return kernel;
}

void mexFunction(int, mxArray *results[], int count, const mxArray *arguments[]) {
    if (count == 0) {
        mexPrintf("%s", clmem_report());
        return;
    }
    if (!mxIsSingle(arguments[0])) mexErrMsgIdAndTxt("solver:type", "x must be single");
    results[0] = mxDuplicateArray(arguments[0]);
    void *y = mxGetData(results[0]);
    size_t length = mxGetNumberOfElements(results[0]), bytes = length * sizeof(float);

    cl_int status;
    cl_device_id device = first_device();
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    check(status, "clCreateContext");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    cl_mem state = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, y, &status);
    cl_kernel kernel = build_kernel(context);
    clSetKernelArg(kernel, 0, sizeof state, &state);
    check(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &length, nullptr, 0, nullptr, nullptr), "the launch");
    check(clEnqueueReadBuffer(queue, state, CL_TRUE, 0, bytes, y, 0, nullptr, nullptr), "the read");

    clReleaseMemObject(state);
    clReleaseCommandQueue(queue);
#ifdef CORRECTED
    clReleaseKernel(kernel);
    kernel_cache.erase(context);
#endif
    clReleaseContext(context);
}
