/* What both solvers share: y = solver(x) advances an ensemble of Lorenz systems by one unit of time.
 * x is single, with one column (x; y; z) for each member. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <mex.h>

static const char *const LORENZ =
    "float3 slope(float3 p) {\n"
    "    return (float3)(10 * (p.y - p.x), p.x * (28 - p.z) - p.y, p.x * p.y - 8.0f / 3 * p.z);\n"
    "}\n"
    "kernel void advance(global float *state) {\n"
    "    const float h = 0.01f;\n"
    "    float3 p = vload3(get_global_id(0), state);\n"
    "    for (int step = 0; step < 100; step++) {\n"
    "        float3 a = slope(p), b = slope(p + h / 2 * a), c = slope(p + h / 2 * b), d = slope(p + h * c);\n"
    "        p += h / 6 * (a + 2 * b + 2 * c + d);\n"
    "    }\n"
    "    vstore3(p, get_global_id(0), state);\n"
    "}\n";

/* The result starts as a copy of the argument. */
static mxArray *initial_state(int count, const mxArray *arguments[]) {
    if (count != 1 || !mxIsSingle(arguments[0]) || mxIsComplex(arguments[0]) || mxGetM(arguments[0]) != 3 ||
        mxIsEmpty(arguments[0]))
        mexErrMsgIdAndTxt("solver:badArgument", "x must be a real single matrix with 3 rows.");
    return mxDuplicateArray(arguments[0]);
}

static size_t bytes_of(const mxArray *state) { return mxGetNumberOfElements(state) * sizeof(float); }

static cl_int advance(cl_command_queue queue, cl_kernel kernel, cl_mem buffer, mxArray *state) {
    size_t members = mxGetN(state), bytes = bytes_of(state);
    cl_int status = clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, bytes, mxGetData(state), 0, NULL, NULL);
    if (!status) status = clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    if (!status) status = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &members, NULL, 0, NULL, NULL);
    if (!status) status = clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, bytes, mxGetData(state), 0, NULL, NULL);
    return status;
}
