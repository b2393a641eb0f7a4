/* The state of a pretend machine: a table of numbers in $STAND_IN_DIR/gpus, one row for each GPU.
 * Every process maps it, so that a limit outlives the process that set it, as a real one does. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MOST_GPUS 4

/* mod.rs finds each field by its line here. Power is in watts, and time in seconds. */
enum field {
    PRESENT,
    LIMIT,
    LOWEST,
    HIGHEST,
    ENFORCED,        /* 0: the same as LIMIT */
    CAP,             /* a limit from outside NVML, or 0 */
    DEMAND,          /* the draw that no limit hinders */
    SWING,           /* the height of a wave on top of the draw */
    SWING_PERIOD,
    SWING_IS_SQUARE,
    COUNTER_PERIOD,
    COUNTER_START,   /* joules at which the counter last restarted */
    COUNTER_SCALE,   /* how far the counter is off */
    COUNTER_OF,      /* 1 + the GPU whose counter this one shows, or 0 for its own */
    COUNTER_READS,   /* how many there have been, the instant power's included */
    READ_LOSS,       /* the time whose energy the counter loses at each of them */
    LOST_ENERGY,
    LAST_READ,
    CALL_TIME,       /* how long a read of a sensor keeps the core busy */
    COUNTER_ERROR,   /* these three: the NVML code to answer with */
    INSTANT_ERROR,
    SET_ERROR,
    NEEDS_ROOT,      /* 1: only root may set a limit */
    POWER_SCALE,     /* how far the power readings are off */
    MEAN_POWER_SCALE,
    IGNORES,         /* 1: a new limit does not show. 2: it shows, and the draw is as before */
    OUTAGE,          /* the NVML code that every call answers with. In the first row: starting too */
    HANGS,           /* calls do not return while this is set. 1: all, 2: those that set a limit */
    LOST,
    MIG,
    THROTTLE_REASONS,
    STRANGERS,       /* other processes on it */
    IDLE_STRANGERS,  /* how many of them run no kernel. 0: the driver cannot tell */
    MPS,             /* 1: the first of them is an MPS server */
    EVENT_SCALE,     /* how far CUDA events are off */
    EVENT_ERROR,
    ENERGY,          /* joules at CHANGED_AT, when the draw last moved from EARLIER_DRAW */
    CHANGED_AT,
    EARLIER_DRAW,
    FIELDS
};

static double (*gpus)[FIELDS];

static void path_to(char *path, size_t size, const char *name) {
    snprintf(path, size, "%s/%s", getenv("STAND_IN_DIR"), name);
}

__attribute__((constructor)) static void map_state(void) {
    char path[4096];
    path_to(path, sizeof path, "gpus");
    int file = open(path, O_RDWR);
    gpus = mmap(NULL, MOST_GPUS * sizeof *gpus, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (gpus == MAP_FAILED) abort();
    close(file);
}

/* Adds a line to $STAND_IN_DIR/calls. */
static void note(const char *call, int gpu, double value) {
    char path[4096];
    path_to(path, sizeof path, "calls");
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(file, "%s %d %g\n", call, gpu, value);
    close(file);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int gpu_count(void) {
    int count = 0;
    while (count < MOST_GPUS && gpus[count][PRESENT]) count++;
    return count;
}

static double capped_limit(const double *gpu) { return gpu[CAP] ? fmin(gpu[CAP], gpu[LIMIT]) : gpu[LIMIT]; }

static double steady_draw(const double *gpu) {
    return gpu[IGNORES] ? gpu[DEMAND] : fmin(gpu[DEMAND], 0.97 * capped_limit(gpu));
}

/* GPU 0 is GPU-a0a1a2a3-..., GPU 1 is GPU-b0b1b2b3-..., and so on. */
static unsigned char uuid_byte(int gpu, int index) { return 0xa0 + 0x10 * gpu + index; }

static void uuid_text(int gpu, char *text) {
    text += sprintf(text, "GPU");
    for (int index = 0; index < 16; index++) {
        int has_dash = index == 0 || index == 4 || index == 6 || index == 8 || index == 10;
        text += sprintf(text, has_dash ? "-%02x" : "%02x", uuid_byte(gpu, index));
    }
}
