/* Stands in for libcuda and libnvidia-ml. Each figure is read from a file in $FAKE_GPU, so that a test can change it
   during a run. Where there is no file, NVML says "not supported". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };

static int figure(const char *name, unsigned *value) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FAKE_GPU"), name);
    FILE *file = fopen(path, "r");
    if (!file) return NOT_SUPPORTED;
    int found = fscanf(file, "%u", value);
    fclose(file);
    return found == 1 ? OK : NOT_SUPPORTED;
}

int cuInit(int flags) { return OK; }
int cuDeviceGetCount(int *count) { *count = 2; return OK; }
int cuDeviceGet(int *device, int index) { *device = index; return OK; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Card %d", device); return OK; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0xa0 + device, 16); return OK; }
int cuDriverGetVersion(unsigned *version) { return figure("driver", version); }
int cuDeviceGetAttribute(unsigned *value, int which, int device) { return figure(which == 75 ? "major" : "minor", value); }

int nvmlInitWithFlags(int flags) { return OK; }
int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) {
    *handle = (void *)1;
    return strncmp(uuid, "GPU-a", 5) || strlen(uuid) != 40 ? NOT_FOUND : OK;
}
int nvmlDeviceGetClockInfo(void *handle, int clock, unsigned *value) { return figure("sm_mhz", value); }
int nvmlDeviceGetTemperature(void *handle, int sensor, unsigned *value) { return figure("celsius", value); }
int nvmlDeviceGetPowerUsage(void *handle, unsigned *value) { return figure("milliwatts", value); }
int nvmlDeviceGetCurrentClocksThrottleReasons(void *handle, unsigned *value) { return figure("reasons", value); }
int nvmlDeviceGetUtilizationRates(void *handle, unsigned *rates) { return figure("busy_percent", rates); }
int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, unsigned *processes) {
    unsigned pid;
    *count = figure("pid", &pid) == OK;
    if (*count && !processes) return INSUFFICIENT_SIZE;
    if (*count) *processes = pid;
    return OK;
}
