/* A stand-in for libnvidia-ml.so.1. A device handle is the GPU's row. */
#include "machine.h"

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };

struct field_value {
    unsigned id, scope;
    long long timestamp, latency;
    int type, status;
    union { double real; unsigned whole; } value;
};

struct process {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
};

struct pci {
    char legacy_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
};

static void hang_if(const volatile double *gpu, int kind) {
    while (gpu[HANGS] == kind) usleep(10000);
}

#define FAULT (hang_if(gpu, 1), gpu[LOST] ? GPU_IS_LOST : (int)gpu[OUTAGE])
#define ANSWER(place, value) return FAULT ? FAULT : (*(place) = (value), OK)

static int index_of(const double *gpu) { return (gpu - gpus[0]) / FIELDS; }

static double wave(const double *gpu, double time) {
    double sine = sin(2 * M_PI * time / gpu[SWING_PERIOD]);
    return gpu[SWING] * (gpu[SWING_IS_SQUARE] ? copysign(1, sine) : sine);
}

static double wave_energy(const double *gpu, double time) {
    double period = gpu[SWING_PERIOD], phase = fmod(time, period);
    if (gpu[SWING_IS_SQUARE]) return gpu[SWING] * fmin(phase, period - phase);
    return gpu[SWING] * period / (2 * M_PI) * (1 - cos(2 * M_PI * phase / period));
}

static double steady_energy(const double *gpu, double time) {
    double draw = time < gpu[CHANGED_AT] ? gpu[EARLIER_DRAW] : steady_draw(gpu);
    return gpu[ENERGY] + draw * (time - gpu[CHANGED_AT]);
}

/* The truth, for tests to hold a meter against. */
double stand_in_energy(int index, double time) {
    return steady_energy(gpus[index], time) + wave_energy(gpus[index], time);
}

static void change(double *gpu, enum field field, double value) {
    double time = now();
    gpu[ENERGY] = steady_energy(gpu, time);
    gpu[CHANGED_AT] = time;
    gpu[EARLIER_DRAW] = steady_draw(gpu);
    gpu[field] = value;
}

void stand_in_set_demand(int index, double demand) { change(gpus[index], DEMAND, demand); }

int nvmlInit_v2(void) { return hang_if(gpus[0], 1), gpus[0][OUTAGE]; }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, "stand-in"), OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = gpu_count(), OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, double **handle) {
    if (index >= (unsigned)gpu_count()) return INVALID_ARGUMENT;
    double *gpu = gpus[index];
    ANSWER(handle, gpu);
}

int nvmlDeviceGetUUID(double *gpu, char *text, unsigned size) {
    return size < 41 ? INSUFFICIENT_SIZE : (uuid_text(index_of(gpu), text), OK);
}

int nvmlDeviceGetName(double *gpu, char *text, unsigned size) {
    return snprintf(text, size, gpu[HIGHEST] == 900 ? "Stand-in GH200" : "Stand-in %g", gpu[HIGHEST]), OK;
}

/* GPU 0 is on bus 0x10, GPU 1 on 0x20, and so on. */
int nvmlDeviceGetPciInfo_v3(double *gpu, struct pci *pci) {
    ANSWER(pci, (struct pci){.bus = 0x10 * (1 + index_of(gpu))});
}

int nvmlDeviceGetMigMode(double *gpu, unsigned *current, unsigned *pending) {
    ANSWER(current, *pending = gpu[MIG]);
}

static void take_time(const double *gpu) {
    for (double end = now() + gpu[CALL_TIME]; now() < end;) continue;
}

static void disturb(double *gpu) {
    gpu[LOST_ENERGY] += steady_draw(gpu) * fmin(gpu[READ_LOSS], now() - gpu[LAST_READ]);
    gpu[LAST_READ] = now();
    gpu[COUNTER_READS]++;
}

int nvmlDeviceGetTotalEnergyConsumption(double *gpu, unsigned long long *millijoules) {
    if (gpu[COUNTER_ERROR] && !gpu[LOST]) return gpu[COUNTER_ERROR];
    if (gpu[COUNTER_OF]) gpu = gpus[(int)gpu[COUNTER_OF] - 1];
    take_time(gpu);
    /* Each card steps at a phase of its own. */
    double phase = 0.0317 * index_of(gpu), period = gpu[COUNTER_PERIOD];
    double step = floor((now() - phase) / period) * period + phase;
    /* A step that has been read keeps its value, whatever the draw has done since. */
    static __thread double steps[MOST_GPUS], values[MOST_GPUS];
    int index = index_of(gpu);
    if (steps[index] != step) steps[index] = step, values[index] = stand_in_energy(index, step) - gpu[LOST_ENERGY];
    disturb(gpu);
    if (gpu[COUNTER_START] < 0) gpu[COUNTER_START] = values[index];
    ANSWER(millijoules, 1e3 * gpu[COUNTER_SCALE] * fmax(0, values[index] - gpu[COUNTER_START]));
}

static double milliwatts(const double *gpu) {
    return 1e3 * gpu[POWER_SCALE] * (steady_draw(gpu) + wave(gpu, now()));
}

int nvmlDeviceGetPowerUsage(double *gpu, unsigned *power) {
    if (!gpu[MEAN_POWER_SCALE]) return NOT_SUPPORTED;
    take_time(gpu);
    ANSWER(power, gpu[MEAN_POWER_SCALE] * milliwatts(gpu));
}

#ifndef OLD_DRIVER
int nvmlDeviceGetFieldValues(double *gpu, int count, struct field_value *values) {
    disturb(gpu);
    for (int index = 0; index < count; index++) {
        values[index].status = values[index].id == 186 ? gpu[INSTANT_ERROR] : NOT_SUPPORTED;
        values[index].type = 1;
        values[index].value.whole = milliwatts(gpu);
    }
    return FAULT;
}
#endif

int nvmlDeviceGetPowerManagementLimit(double *gpu, unsigned *limit) { ANSWER(limit, 1e3 * gpu[LIMIT]); }

int nvmlDeviceGetEnforcedPowerLimit(double *gpu, unsigned *limit) {
    ANSWER(limit, 1e3 * (gpu[ENFORCED] ? gpu[ENFORCED] : capped_limit(gpu)));
}

int nvmlDeviceGetPowerManagementLimitConstraints(double *gpu, unsigned *lowest, unsigned *highest) {
    *lowest = 1e3 * gpu[LOWEST];
    ANSWER(highest, 1e3 * gpu[HIGHEST]);
}

int nvmlDeviceSetPowerManagementLimit(double *gpu, unsigned milliwatts) {
    double limit = milliwatts / 1e3;
    note("set", index_of(gpu), limit);
    hang_if(gpu, 2);
    if (FAULT) return FAULT;
    if (geteuid() != 0 && gpu[NEEDS_ROOT]) return NO_PERMISSION;
    if (gpu[SET_ERROR]) return gpu[SET_ERROR];
    if (limit < gpu[LOWEST] || limit > gpu[HIGHEST]) return INVALID_ARGUMENT;
    if (gpu[IGNORES] != 1) change(gpu, LIMIT, limit);
    return OK;
}

int nvmlDeviceSetPersistenceMode(double *gpu, int mode) { return note("persistence", index_of(gpu), mode), OK; }

int nvmlDeviceGetCurrentClocksThrottleReasons(double *gpu, unsigned long long *reasons) {
    int is_capped = steady_draw(gpu) < gpu[DEMAND];
    ANSWER(reasons, (unsigned long long)gpu[THROTTLE_REASONS] | (is_capped ? 0x4 : 0));
}

#ifdef OLD_DRIVER
#define nvmlDeviceGetComputeRunningProcesses_v3 nvmlDeviceGetComputeRunningProcesses_v2
#endif
int nvmlDeviceGetComputeRunningProcesses_v3(double *gpu, unsigned *count, struct process *processes) {
    unsigned room = *count, ids[64], id;
    for (*count = 0; *count < gpu[STRANGERS]; ++*count) ids[*count] = 5000000 + *count;
    /* Real processes put their ids in the file processes-GPU. */
    char path[4096], name[32];
    snprintf(name, sizeof name, "processes-%d", index_of(gpu));
    path_to(path, sizeof path, name);
    FILE *listed = fopen(path, "r");
    while (listed && *count < 64 && fscanf(listed, "%u", &id) == 1) {
        snprintf(name, sizeof name, "/proc/%u", id);
        if (access(name, F_OK) == 0) ids[(*count)++] = id;
    }
    if (listed) fclose(listed);
    if (*count > room) return INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < *count; index++) processes[index] = (struct process){.pid = ids[index]};
    return OK;
}

struct use { unsigned pid; unsigned long long at; unsigned compute, others[3]; };

int nvmlDeviceGetProcessUtilization(double *gpu, struct use *uses, unsigned *count, unsigned long long since) {
    if (!gpu[IDLE_STRANGERS]) return 3;
    *count = gpu[STRANGERS];
    if (!uses) return INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < *count; index++)
        uses[index] = (struct use){5000000 + index, since + 1, index < gpu[IDLE_STRANGERS] ? 0 : 90};
    return OK;
}

int nvmlSystemGetProcessName(unsigned pid, char *name, unsigned size) {
    double *gpu;
    nvmlDeviceGetHandleByIndex_v2(0, &gpu);
    snprintf(name, size, pid == 5000000 && gpu[MPS] ? "/usr/bin/nvidia-cuda-mps-server" : "python3");
    return OK;
}
