/* What all of --reuse does for a loop that makes a context, builds, launches and releases on every call.
 *
 *     cc -O2 -o target/bench-reuse bench/reuse.c -lOpenCL && target/bench-reuse target/release/clmem [ELEMENTS]
 *
 * Each figure is the median time of a call after the first, and then the median of alternating processes.
 * A first, uncounted run warms the driver's own cache. It uses the first GPU, or else the first device. */
#include "../tests/fixtures/common.h"
#include "clock.h"
#include "median.h"

enum { ROUNDS = 5, BARE_CALLS = 8, CALLS = 1000 };

static const char *const ALL = "contexts,programs,buffers";
static const char *const STEP = "kernel void step_once(global float *y) { y[get_global_id(0)] += 1; }";
static cl_device_id device;
static size_t elements = 1024;
static float *values;

static cl_context make_context(void) { return clCreateContext(NULL, 1, &device, NULL, NULL, NULL); }

static cl_kernel make_kernel(cl_context context) {
    const char *source = STEP;
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "step_once", NULL);
    OK(clReleaseProgram(program));
    return kernel;
}

static void launch(cl_command_queue queue, cl_kernel kernel, cl_mem buffer) {
    OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, elements * sizeof *values, values, 0, NULL, NULL));
    OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &elements, NULL, 0, NULL, NULL));
    OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, elements * sizeof *values, values, 0, NULL, NULL));
}

/* It releases the queue. */
static void launch_once(cl_context context, cl_command_queue queue, cl_kernel kernel) {
    cl_mem buffer = new_buffer(context, elements * sizeof *values);
    launch(queue, kernel, buffer);
    OK(clReleaseMemObject(buffer));
    OK(clReleaseCommandQueue(queue));
}

static void launch_afresh(cl_context context, cl_kernel kernel) {
    launch_once(context, clCreateCommandQueue(context, device, 0, NULL), kernel);
}

static void rebuilding(void) {
    cl_context context = make_context();
    cl_kernel kernel = make_kernel(context);
    launch_afresh(context, kernel);
    OK(clReleaseKernel(kernel));
    OK(clReleaseContext(context));
}

/* As with VexCL, the caller keeps only its queue. The cache retains the context as its key, and is never emptied. */
static void caching(void) {
    static cl_context key;
    static cl_kernel kernel;
    cl_context context = make_context();
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    OK(clReleaseContext(context));
    if (context != key) {
        OK(clRetainContext(key = context));
        kernel = make_kernel(context);
    }
    launch_once(context, queue, kernel);
}

static void kernel_once(void) {
    static cl_context context;
    static cl_kernel kernel;
    if (!context) kernel = make_kernel(context = make_context());
    launch_afresh(context, kernel);
}

static void all_once(void) {
    static cl_command_queue queue;
    static cl_kernel kernel;
    static cl_mem buffer;
    if (!queue) {
        cl_context context = make_context();
        queue = clCreateCommandQueue(context, device, 0, NULL);
        kernel = make_kernel(context);
        buffer = new_buffer(context, elements * sizeof *values);
    }
    launch(queue, kernel, buffer);
}

static const struct scenario LOOPS[] = {SCENARIO(rebuilding), SCENARIO(caching), SCENARIO(kernel_once),
                                        SCENARIO(all_once)};

/* The first number that a command prints. */
static double figure_from(const char *command) {
    FILE *output = popen(command, "r");
    double figure = 0;
    REQUIRE(output && fscanf(output, "%lf", &figure) == 1);
    REQUIRE(pclose(output) == 0);
    return figure;
}

/* A GPU's memory in use, or else this process's resident memory. */
static double mebibytes(void) {
    char vendor[256], command[128];
    OK(clGetDeviceInfo(device, CL_DEVICE_VENDOR, sizeof vendor, vendor, NULL));
    if (strstr(vendor, "NVIDIA")) return figure_from("nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits");
    snprintf(command, sizeof command, "awk '/VmRSS/ { print $2 / 1024 }' /proc/%d/status", getpid());
    return figure_from(command);
}

/* Prints the seconds of a call, or with `growth` the memory that each call after the first adds. */
static void run_loop(int loop, int calls, int growth) {
    static double times[CALLS];
    device = the_device();
    values = calloc(elements, sizeof *values);
    LOOPS[loop].run();
    double before = growth ? mebibytes() : 0;
    for (int call = 0; call < calls; call++) {
        double start = seconds_now();
        LOOPS[loop].run();
        times[call] = seconds_now() - start;
    }
    REQUIRE(values[elements - 1] == calls + 1);
    printf("%.9f\n", growth ? mebibytes() - before : median(times, calls));
}

/* A call with large vectors takes milliseconds, whatever is reused. */
static int quick_calls(void) { return elements > MIB ? 15 : CALLS; }

static double measure(const char *clmem, const char *self, int loop, int growth) {
    char command[8192], prefix[4096] = "";
    /* The run that measures growth also prints clmem's summary, with its count of contexts. */
    if (clmem) snprintf(prefix, sizeof prefix, "'%s' run --reuse=%s %s --", clmem, ALL, growth ? "" : "--quiet");
    int calls = clmem || loop >= 2 ? quick_calls() : BARE_CALLS;
    snprintf(command, sizeof command, "%s '%s' --loop %zu %d %d %d", prefix, self, elements, loop, calls, growth);
    return figure_from(command);
}

int main(int count, char **arguments) {
    REQUIRE(count > 1);
    if (count > 2) elements = strtoul(arguments[2], NULL, 10);
    if (!strcmp(arguments[1], "--loop")) {
        run_loop(atoi(arguments[3]), atoi(arguments[4]), atoi(arguments[5]));
        return 0;
    }
    const char *self = arguments[0], *clmem = arguments[1];
    double bare[4][ROUNDS], reused[2][ROUNDS];
    measure(NULL, self, 0, 0);
    measure(clmem, self, 0, 0);
    for (int round = 0; round < ROUNDS; round++) {
        for (int loop = 0; loop < 4; loop++) {
            bare[loop][round] = measure(NULL, self, loop, 0);
            if (loop < 2) reused[loop][round] = measure(clmem, self, loop, 0);
        }
    }
    double kernel_floor = median(bare[2], ROUNDS), floor = median(bare[3], ROUNDS);
    printf("%zu floats. By hand: everything once %.1f us; context and kernel once %.1f us\n", elements, floor * 1e6,
           kernel_floor * 1e6);
    for (int loop = 0; loop < 2; loop++) {
        double without = median(bare[loop], ROUNDS), with = median(reused[loop], ROUNDS);
        printf("%s: bare %.2f ms, reuse %.1f us: %.0fx faster; %.2fx everything once, %.2fx context and kernel once\n",
               LOOPS[loop].name, without * 1e3, with * 1e6, without / with, with / floor, with / kernel_floor);
        fflush(stdout);
        double bare_growth = measure(NULL, self, loop, 1), growth = measure(clmem, self, loop, 1);
        printf("  memory grew by %.1f MiB in %d bare calls, and by %.1f MiB in %d with reuse\n", bare_growth, BARE_CALLS,
               growth, quick_calls());
    }
    return 0;
}
