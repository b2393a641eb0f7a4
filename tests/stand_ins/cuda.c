/* A stand-in for libcuda.so. It numbers the GPUs in the reverse of NVML's order.
 *
 * Work goes on a non-blocking stream, as burn's does: launching returns at once, and an event on
 * another stream does not wait for it. Only cuCtxSynchronize does. */
#include "machine.h"

enum { OK = 0, NO_DEVICE = 100, INVALID_PTX = 218, NOT_FOUND = 500, MISMATCH = 803,
       INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_HANDLE = 400,
       NOT_READY = 600, LAUNCH_FAILED = 719 };
enum { DISABLE_TIMING = 2 };

struct context { int gpu, references; double busy_until; };
struct event { struct context *context; unsigned flags; double time; int is_waited_for; };

static struct context contexts[MOST_GPUS];
static int device_count;
static __thread struct context *current;

static int find(const char *entry) {
    char uuid[48], *end;
    long index = strtol(entry, &end, 10);
    if (*entry && !*end) return index >= 0 && index < gpu_count() ? gpu_count() - 1 - index : -1;
    for (int gpu = 0; gpu < gpu_count(); gpu++) {
        uuid_text(gpu, uuid);
        if (strlen(entry) > 4 && !strncmp(entry, uuid, strlen(entry))) return gpu;
        if (!strncmp(entry, "MIG-", 4) && gpus[gpu][MIG]) return gpu;
    }
    return -1;
}

int cuInit(unsigned flags) {
    (void)flags;
    if (gpus[0][OUTAGE] == 18) return MISMATCH;
    if (device_count) return OK;
    const char *variable = getenv("CUDA_VISIBLE_DEVICES");
    char *list = strdup(variable ? variable : "0,1,2,3"), *rest = list, *entry;
    while (device_count < MOST_GPUS && (entry = strsep(&rest, ",")) && find(entry) >= 0)
        contexts[device_count++].gpu = find(entry);
    free(list);
    return device_count ? OK : NO_DEVICE;
}

int cuDeviceGetCount(int *count) { return *count = device_count, OK; }
int cuDeviceGet(int *device, int index) { return index < device_count ? (*device = index, OK) : INVALID_DEVICE; }

int cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    int gpu = contexts[device].gpu;
    /* A slice has a UUID of its own, which is not that of any card. */
    for (int index = 0; index < 16; index++) uuid[index] = gpus[gpu][MIG] ? index : uuid_byte(gpu, index);
    return OK;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    return *flags = 0, *active = contexts[device].references > 0, OK;
}

int cuDevicePrimaryCtxRetain(struct context **context, int device) {
    *context = &contexts[device];
    if (!contexts[device].references++) note("context", contexts[device].gpu, 0);
    return OK;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    if (--contexts[device].references < 0) abort();
    return OK;
}

int cuCtxGetCurrent(struct context **context) { return *context = current, OK; }
int cuCtxSetCurrent(struct context *context) { return current = context, OK; }

int cuCtxSynchronize(void) {
    if (!current) return INVALID_CONTEXT;
    while (now() < current->busy_until) usleep(100);
    return gpus[current->gpu][LOST] ? LAUNCH_FAILED : OK;
}

#ifndef NO_EVENTS
int cuEventCreate(struct event **event, unsigned flags) {
    if (!current) return INVALID_CONTEXT;
    *event = calloc(1, sizeof **event);
    **event = (struct event){.context = current, .flags = flags};
    return OK;
}

int cuEventRecord(struct event *event, void *stream) {
    if (stream || event->context != current) return INVALID_HANDLE;
    event->time = now();
    return gpus[current->gpu][EVENT_ERROR];
}

int cuEventSynchronize(struct event *event) { return event->is_waited_for = 1, OK; }
int cuEventDestroy_v2(struct event *event) { return free(event), OK; }

int cuEventElapsedTime(float *milliseconds, struct event *start, struct event *end) {
    if ((start->flags | end->flags) & DISABLE_TIMING) return INVALID_HANDLE;
    if (!start->is_waited_for || !end->is_waited_for) return NOT_READY;
    return *milliseconds = 1e3 * (end->time - start->time) * gpus[end->context->gpu][EVENT_SCALE], OK;
}

/* A driver keeps each function that an older one had. */
#ifndef BEFORE_12_8
int cuEventElapsedTime_v2(float *milliseconds, struct event *start, struct event *end) {
    return cuEventElapsedTime(milliseconds, start, end);
}
#endif

int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = 80, OK; }
int cuModuleUnload(char *module) { return free(module), OK; }

int cuModuleLoadData(char **module, const char *ptx) {
    if (!current) return INVALID_CONTEXT;
    return strstr(ptx, ".version") ? (*module = strdup(ptx), OK) : INVALID_PTX;
}

int cuModuleGetFunction(char **kernel, char *module, const char *name) {
    char entry[64];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    return (*kernel = strstr(module, entry)) ? OK : NOT_FOUND;
}

/* The kernel's first parameter is its count of iterations. */
int cuLaunchKernel(char *kernel, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared, void *stream, unsigned **parameters, void **extra) {
    if (!current || !kernel) return INVALID_CONTEXT;
    note("kernel", current->gpu, *parameters[0]);
    return current->busy_until = fmax(now(), current->busy_until) + 2e-7 * *parameters[0], OK;
}
#endif

/* What a framework does: take the primary context, and queue work on it. */
void stand_in_launch(int device, double seconds) {
    struct context *context = &contexts[device];
    static int has_context[MOST_GPUS];
    if (cuInit(0) || device >= device_count) abort();
    if (!has_context[device]) has_context[device] = 1, cuDevicePrimaryCtxRetain(&context, device);
    const double *gpu = gpus[context->gpu];
    double slowdown = pow(gpu[DEMAND] / steady_draw(gpu), 0.25);
    context->busy_until = fmax(now(), context->busy_until) + seconds * slowdown;
}
