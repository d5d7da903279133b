/* Builds that no cache can answer: each has other options than the last, or with an argument each fails alike. */
#include "../tests/fixtures/common.h"

int main(int count, char **arguments) {
    const char *source = "kernel void set(global int *x) { *x = VALUE; }";
    cl_context context = new_context();
    for (int i = 0; i < 25; i++) {
        char options[32] = "";
        if (count == 1) snprintf(options, sizeof options, "-DVALUE=%d", i);
        cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
        REQUIRE(clBuildProgram(program, 0, NULL, options, NULL, NULL) == (count == 1 ? CL_SUCCESS : CL_BUILD_PROGRAM_FAILURE));
        OK(clReleaseProgram(program));
    }
    OK(clReleaseContext(context));
    return 0;
}
