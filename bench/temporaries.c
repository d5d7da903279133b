/* A step that makes three temporaries, against the same step with its buffers made once: temporaries MIB
 *
 * The two take turns in one process. It prints the microseconds of the second, and the median ratio. */
#include "../tests/fixtures/common.h"
#include "clock.h"
#include "median.h"

enum { TURNS = 9, BUFFERS = 3 };

static const char *const SET = "kernel void set(global float *x) { x[get_global_id(0)] = 1; }";
static cl_context context;
static cl_command_queue queue;
static cl_kernel kernel;
static size_t bytes;

static void step(const cl_mem *made_once) {
    cl_mem buffers[BUFFERS];
    size_t items = bytes / sizeof(float);
    for (int i = 0; i < BUFFERS; i++) {
        buffers[i] = made_once ? made_once[i] : new_buffer(context, bytes);
        OK(clSetKernelArg(kernel, 0, sizeof buffers[i], &buffers[i]));
        OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL));
    }
    OK(clFinish(queue));
    for (int i = 0; !made_once && i < BUFFERS; i++) OK(clReleaseMemObject(buffers[i]));
}

/* The seconds of one step, over at least 20 ms. */
static double time_of(const cl_mem *made_once) {
    double start = seconds_now();
    int steps = 0;
    for (; seconds_now() < start + 0.02; steps++) step(made_once);
    return (seconds_now() - start) / steps;
}

int main(int count, char **arguments) {
    REQUIRE(count == 2);
    bytes = strtoul(arguments[1], NULL, 10) * MIB;
    context = new_context(), queue = new_queue(context);
    const char *source = SET;
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    kernel = clCreateKernel(program, "set", NULL);
    cl_mem made_once[BUFFERS];
    for (int i = 0; i < BUFFERS; i++) made_once[i] = new_buffer(context, bytes);
    step(made_once), step(NULL);
    double floors[TURNS], ratios[TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        floors[turn] = time_of(made_once);
        ratios[turn] = time_of(NULL) / floors[turn];
    }
    printf("once %.1f\nratio %.3f\n", median(floors, TURNS) * 1e6, median(ratios, TURNS));
    return 0;
}
