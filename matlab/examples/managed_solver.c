/* The same solver on clmem's manager, which keeps the context, the program and the buffer between calls. */
#include "ensemble.h"

#include <clmem_cl.h>

void mexFunction(int result_count, mxArray *results[], int count, const mxArray *arguments[]) {
    results[0] = initial_state(count, arguments);
    cl_context context = NULL;
    cl_command_queue queue = NULL;
    cl_kernel kernel = NULL;
    cl_mem buffer = NULL;

    int refused = clmem_cl_context("", &context, &queue, NULL) ||
                  clmem_cl_kernel(context, LORENZ, "", "advance", &kernel) ||
                  clmem_cl_buffer_acquire(context, bytes_of(results[0]), &buffer);
    cl_int status = refused ? CL_SUCCESS : advance(queue, kernel, buffer, results[0]);

    /* An error does not return, so everything is given back first. */
    if (buffer) clmem_cl_buffer_recycle(buffer, 0, NULL);
    if (kernel) clReleaseKernel(kernel);
    if (queue) clReleaseCommandQueue(queue);
    if (context) clReleaseContext(context);
    if (refused) mexErrMsgIdAndTxt("solver:clmem", "%s", clmem_last_error());
    if (status != CL_SUCCESS) mexErrMsgIdAndTxt("solver:opencl", "The launch failed with %d.", status);
}
