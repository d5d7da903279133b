/* Times OpenCL calls. Each argument names a measurement, and each result is a line: the name and a number.
 * With -DMEX it is a MEX file that times create + release from inside the interpreter's deep stack. */
#include "../tests/fixtures/common.h"
#include "median.h"
#include "time_of.h"
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <pthread.h>

static cl_context context;
static cl_command_queue queue;
static cl_kernel kernel;
static cl_mem buffer;

static NOINLINE void create_release(long count) {
    cl_int status;
    while (count--) clReleaseMemObject(clCreateBuffer(context, CL_MEM_READ_WRITE, 4 * KIB, NULL, &status));
}

#ifdef MEX
#include <mex.h>

void mexFunction(int result_count, mxArray *results[], int count, const mxArray *arguments[]) {
    context = new_context();
    mexPrintf("create %f\n", time_of(create_release));
    (void)queue, (void)kernel, (void)buffer;
}
#else
static void retain_release(long count) {
    while (count--) {
        clRetainMemObject(buffer);
        clReleaseMemObject(buffer);
    }
}

static void set_argument(long count) {
    while (count--) clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
}

static void launch_through(const cl_icd_dispatch *table, long count) {
    size_t one = 1;
    while (count--) {
        cl_event event;
        OK(table->clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, NULL, 0, NULL, &event));
        table->clReleaseEvent(event);
        if (count % 256 == 0) table->clFinish(queue);
    }
}

static void step_through(const cl_icd_dispatch *table, long count) {
    size_t one = 1;
    while (count--) {
        table->clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
        OK(table->clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, NULL, 0, NULL, NULL));
        if (count % 256 == 0) table->clFinish(queue);
    }
}

static void create_release_through(const cl_icd_dispatch *table, long count) {
    cl_int status;
    while (count--) table->clReleaseMemObject(table->clCreateBuffer(context, CL_MEM_READ_WRITE, 4 * KIB, NULL, &status));
}

static const cl_icd_dispatch LINKED = {.clEnqueueNDRangeKernel = clEnqueueNDRangeKernel, .clReleaseEvent = clReleaseEvent,
                                       .clFinish = clFinish, .clCreateBuffer = clCreateBuffer,
                                       .clReleaseMemObject = clReleaseMemObject, .clSetKernelArg = clSetKernelArg};

static void launch(long count) { launch_through(&LINKED, count); }

/* Processes differ in their heaps and in how a CPU driver's threads are scheduled, which can move a launch by half.
 * So this takes turns with the driver's own functions, which no layer sees, and gives the median ratio. */
static double in_turns(void (*repeat)(const cl_icd_dispatch *, long), long count) {
    static double ratios[301];
    const cl_icd_dispatch *tables[] = {*(cl_icd_dispatch **)context, &LINKED};
    repeat(&LINKED, 1000);
    for (size_t turn = 0; turn < COUNT(ratios); turn++) {
        double times[2];
        for (size_t way = turn; way < turn + 2; way++) {
            double start = now();
            repeat(tables[way % 2], count);
            times[way % 2] = now() - start;
        }
        ratios[turn] = times[1] / times[0];
    }
    return median(ratios, COUNT(ratios));
}

static void *create_release_on_thread(void *count) {
    create_release((long)count);
    return NULL;
}

/* Wall-clock nanoseconds for each pair of one thread, while all of them work in one context. */
static double on_threads(int threads) {
    long count = 3e8 / time_of(create_release);
    pthread_t running[64];
    double start = now();
    for (int i = 0; i < threads; i++) pthread_create(&running[i], NULL, create_release_on_thread, (void *)count);
    for (int i = 0; i < threads; i++) pthread_join(running[i], NULL);
    return (now() - start) / count;
}

static double resident_bytes(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    REQUIRE(fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return (double)pages * getpagesize();
}

static cl_device_id device;
/* The Khronos object-lifetime layer crashes on a null errcode_ret. */
static cl_int status;

static double measure(const char *name) {
    if (strcmp(name, "create") == 0) return time_of(create_release);
    if (strcmp(name, "create_in_turns") == 0) return in_turns(create_release_through, 4000);
    if (strncmp(name, "threads", 7) == 0) return on_threads(atoi(name + 7));
    double before = resident_bytes();
    if (strcmp(name, "growth") == 0) {
        create_release(10000000);
        return resident_bytes() - before;
    }
    if (strcmp(name, "million") == 0) {
        for (int i = 0; i < 1000000; i++) new_buffer(context, 16);
        return (resident_bytes() - before) / 1e6;
    }
    if (strcmp(name, "report") == 0) {
        const char *(*report)(void) = dlsym(dlopen("libclmem.so", RTLD_NOW | RTLD_NOLOAD), "clmem_report");
        double start = now();
        int lines = 0;
        for (const char *letter = report(); *letter; letter++) lines += *letter == '\n';
        printf("report_lines %d\n", lines);
        return now() - start;
    }
    if (!kernel) {
        const char *source = SOURCE;
        queue = clCreateCommandQueue(context, device, 0, &status);
        buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 4 * KIB, NULL, &status);
        cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
        OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
        kernel = clCreateKernel(program, "twice", &status);
        set_argument(1);
    }
    if (strcmp(name, "launch_in_turns") == 0) return in_turns(launch_through, 512);
    if (strcmp(name, "step_in_turns") == 0) return in_turns(step_through, 512);
    return time_of(strcmp(name, "retain") == 0 ? retain_release : strcmp(name, "argument") == 0 ? set_argument : launch);
}

int main(int count, char **arguments) {
    device = the_device();
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    for (int i = 1; i < count; i++) printf("%s %f\n", arguments[i], measure(arguments[i]));
    return 0;
}
#endif
