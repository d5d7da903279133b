/* The part of clmem's C ABI that MATLAB's loadlibrary cannot parse: callbacks and OpenCL's own types. */

#ifndef CLMEM_CL_H
#define CLMEM_CL_H

#include <CL/cl.h>

#include "clmem.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Clears a library's own cache: for one context, or for all if `context` is null. It must not throw. */
typedef void (*clmem_purge_hook_t)(cl_context context, void *user_data);

/* Has `hook` called, on the purging thread, at each purge of kernels or contexts. It starts no driver.
 * Threads that purge at the same time call `hook` at the same time.
 * Once the module that holds `hook` is unloaded, the hook is dropped. `id` may be null. */
int32_t clmem_purge_hook_add(clmem_purge_hook_t hook, void *user_data, uint64_t *id);

/* A call that another thread has already begun may still be running when this returns. */
int32_t clmem_purge_hook_remove(uint64_t id);

/* The calls of clmem.h, with no casts needed. */

static inline int32_t clmem_cl_context(const char *selector, cl_context *context, cl_command_queue *queue,
                                       cl_device_id *device) {
    return clmem_context(selector, (void **)context, (void **)queue, (void **)device);
}

static inline int32_t clmem_cl_kernel(cl_context context, const char *source, const char *options, const char *name,
                                      cl_kernel *kernel) {
    return clmem_kernel(context, source, options, name, (void **)kernel);
}

static inline int32_t clmem_cl_program(cl_context context, const char *source, const char *options,
                                       cl_program *program) {
    return clmem_program(context, source, options, (void **)program);
}

static inline int32_t clmem_cl_buffer_acquire(cl_context context, size_t bytes, cl_mem *buffer) {
    return clmem_buffer_acquire(context, bytes, (void **)buffer);
}

static inline int32_t clmem_cl_buffer_recycle(cl_mem buffer, cl_uint queue_count, const cl_command_queue *queues) {
    return clmem_buffer_recycle(buffer, queue_count, (void **)queues);
}

#ifdef __cplusplus
}
#endif

#endif
