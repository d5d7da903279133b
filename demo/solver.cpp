// A MEX solver with a leak that exit hides: y = solver(x) takes one Euler step of y' = -y on an OpenCL device.
//
// Nothing here forgets a release. But each call makes a context, and the library's kernel cache keeps every one of
// them until the session ends. Compile with -DONCE=static for the fix. solver() prints clmem's report.
#include <clmem.h>
#include <mex.h>

#include "compute.hpp"

#ifndef ONCE
#define ONCE
#endif

static void solve(float *values, size_t length) {
    ONCE compute::device gpu;
    compute::vector y(gpu, values, length);
    y *= 0.9f;
    y.copy_to(values);
}

void mexFunction(int, mxArray *results[], int count, const mxArray *arguments[]) {
    if (count == 0) {
        mexPrintf("%s", clmem_report());
        return;
    }
    if (!mxIsSingle(arguments[0])) mexErrMsgIdAndTxt("solver:type", "x must be single");
    results[0] = mxDuplicateArray(arguments[0]);
    try {
        solve(static_cast<float *>(mxGetData(results[0])), mxGetNumberOfElements(results[0]));
    } catch (const std::runtime_error &error) {
        mexErrMsgIdAndTxt("solver:opencl", "%s", error.what());
    }
}
