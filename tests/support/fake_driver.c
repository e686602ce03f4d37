/* Stands in for libcuda and libnvidia-ml, with two cards. Each figure is read from a file in $FAKE_GPU_DIR, so that a
   test can change it during a run: NAME.CARD, else NAME. Where there is none, NVML says "not supported".

   Each card works off its queue beside the host. A launch into a full queue waits, as on a real card. A wait takes no
   real time, and is added to the host's clock. Memory is finite, and shared with every living process.
   The functions named fake* are for fake_cuda.py. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_INITIALIZED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, OUT_OF_MEMORY = 2,
       NO_DEVICE = 100, INVALID_CONTEXT = 201, CONTEXT_MEGABYTES = 400, MOST_USERS = 64, QUEUE = 1024 };
typedef unsigned long long Bytes;
typedef struct { unsigned pid; Bytes memory; unsigned instance, compute_instance; } User;

static int is_started, count, first, held[2];
static long stack[8], depth;
static double done_at[2][QUEUE], waited, (*host_clock)(void);
static long launches[2];

static const char *path(const char *name, int card) {
    static __thread char text[4096];
    snprintf(text, sizeof text, card < 0 ? "%s/%s" : "%s/%s.%d", getenv("FAKE_GPU_DIR"), name, card);
    return text;
}
static int figure(const char *name, int card, unsigned *value) {
    FILE *file = fopen(path(name, card), "r");
    if (!file && !(file = fopen(path(name, -1), "r"))) return NOT_SUPPORTED;
    int found = fscanf(file, "%u", value);
    fclose(file);
    return found == 1 ? OK : NOT_SUPPORTED;
}
static unsigned number(const char *name, int card) { unsigned value = 0; figure(name, card, &value); return value; }

/* The living processes that hold memory on a card. Returns the megabytes that are free. */
static unsigned users(int card, User *found, unsigned *listed) {
    unsigned left = number("megabytes", card), pid, on, megabytes;
    DIR *folder = opendir(getenv("FAKE_GPU_DIR"));
    for (struct dirent *entry; (entry = readdir(folder));)
        if (sscanf(entry->d_name, "held-%u-%u.%u", &pid, &megabytes, &on) == 3 && on == card && !kill(pid, 0)) {
            left -= megabytes;
            if (found) found[(*listed)++] = (User){pid, megabytes * 1000000ull};
        }
    closedir(folder);
    return left;
}

int fakeAllocate(int device, int megabytes) {
    int card = first + device;
    char name[64];
    megabytes += held[card] ? 0 : CONTEXT_MEGABYTES;
    if (megabytes > (int)users(card, NULL, NULL)) return OUT_OF_MEMORY;
    sprintf(name, "held-%d-%d", getpid(), held[card]);
    unlink(path(name, card));
    sprintf(name, "held-%d-%d", getpid(), held[card] += megabytes);
    fclose(fopen(path(name, card), "w"));
    return OK;
}
void fakeClock(double (*clock)(void)) { host_clock = clock; }
/* Until the launch that lies so many back is done. Returns the time then. */
static double wait_for(int card, int back) {
    double now = host_clock ? host_clock() + waited : 0, done = done_at[card][(launches[card] + QUEUE - back) % QUEUE];
    if (launches[card] < back || done <= now) return now;
    waited += done - now;
    return done;
}
void fakeLaunch(int device, double seconds) {
    int card = first + device;
    double now = wait_for(card, QUEUE), last = done_at[card][(launches[card] + QUEUE - 1) % QUEUE];
    done_at[card][launches[card]++ % QUEUE] = (last > now ? last : now) + seconds;
    if (number("lingers", first + device)) fclose(fopen(path("launched", first + device), "w"));
}
double fakeWaited(void) { return waited; }

int cuInit(int flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (number("init_error", -1)) return number("init_error", -1);
    if (visible && !*visible) return NO_DEVICE;
    count = number("mig", -1) || (visible && !strchr(visible, ',')) ? 1 : 2;
    first = visible && !strcmp(visible, "1");
    return !(is_started = 1);
}
int cuGetErrorName(int status, const char **name) {
    *name = status == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : status == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return !*name;
}
int cuDeviceGetCount(int *found) { *found = count; return is_started ? OK : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int index) { *device = index; return OK; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Card %d", first + device); return OK; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0xa0 + first + device, 16); return OK; }
int cuDeviceGetUuid_v2(char *uuid, int device) {
    memset(uuid, (number("mig", -1) ? 0xb0 : 0xa0) + first + device, 16);
    return OK;
}
int cuDriverGetVersion(unsigned *version) { return figure("driver", -1, version); }
int cuDeviceGetAttribute(unsigned *value, int which, int device) {
    return figure(which == 75 ? "major" : "minor", first + device, value);
}
int cuDeviceTotalMem_v2(Bytes *total, int device) { *total = number("megabytes", first + device) * 1000000ull; return OK; }

/* A context is its card, plus bits that a pointer which was cut to 32 would lose. */
static const long CONTEXT = 0x7f0000000000;
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = held[first + device] > 0; return OK; }
int cuDevicePrimaryCtxRetain(long *context, int device) { *context = CONTEXT + first + device; return fakeAllocate(device, 0); }
int cuDevicePrimaryCtxRelease(int device) { return OK; }
int cuCtxGetCurrent(long *context) { *context = depth ? CONTEXT + stack[depth - 1] : 0; return OK; }
int cuCtxPushCurrent_v2(long context) {
    if (context < CONTEXT) return INVALID_CONTEXT;
    stack[depth++] = context - CONTEXT;
    return OK;
}
int cuCtxPopCurrent_v2(long *context) { *context = CONTEXT + stack[--depth]; return OK; }
int cuCtxSynchronize(void) {
    if (!depth) return INVALID_CONTEXT;
    wait_for(stack[depth - 1], 1);
    return OK;
}
int cuMemGetInfo_v2(Bytes *left, Bytes *total) {
    if (!depth) return INVALID_CONTEXT;
    *left = users(stack[depth - 1], NULL, NULL) * 1000000ull;
    return cuDeviceTotalMem_v2(total, stack[depth - 1] - first);
}

/* A handle is its card, plus one. */
int nvmlInitWithFlags(int flags) { return OK; }
int nvmlDeviceGetHandleByUUID(const char *uuid, long *handle) {
    *handle = uuid[5] - '0' + 1;
    return strncmp(uuid, number("mig", -1) ? "MIG-b" : "GPU-a", 5) || strlen(uuid) != 40 ? NOT_FOUND : OK;
}
static int of_a_whole_card(const char *name, long handle, unsigned *value) {
    return number("mig", -1) ? NOT_SUPPORTED : figure(name, handle - 1, value);
}
int nvmlDeviceGetClockInfo(long handle, int clock, unsigned *value) { return of_a_whole_card("sm_mhz", handle, value); }
int nvmlDeviceGetTemperature(long handle, int sensor, unsigned *value) { return of_a_whole_card("celsius", handle, value); }
int nvmlDeviceGetPowerUsage(long handle, unsigned *value) { return of_a_whole_card("milliwatts", handle, value); }
int nvmlDeviceGetCurrentClocksThrottleReasons(long handle, unsigned *value) { return of_a_whole_card("reasons", handle, value); }
int nvmlDeviceGetDisplayActive(long handle, unsigned *value) { return of_a_whole_card("display", handle, value); }
int nvmlDeviceGetUtilizationRates(long handle, unsigned *rates) {
    struct stat launched;
    struct timespec now;
    int status = of_a_whole_card("busy_percent", handle, rates);
    clock_gettime(CLOCK_REALTIME, &now);
    if (!stat(path("launched", handle - 1), &launched)
        && now.tv_sec - launched.st_mtim.tv_sec + (now.tv_nsec - launched.st_mtim.tv_nsec) / 1e9 < 1)
        *rates = 50;
    return status;
}
int nvmlDeviceGetMemoryInfo(long handle, Bytes *memory) {
    memory[1] = users(handle - 1, NULL, NULL) * 1000000ull;
    return OK;
}
static int list(User *found, unsigned listed, unsigned *room, User *given) {
    unsigned had = given ? *room : 0;
    *room = listed;
    if (listed > had) return INSUFFICIENT_SIZE;
    memcpy(given, found, listed * sizeof(User));
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *room, User *given) {
    User found[MOST_USERS] = {{number("pid", handle - 1)}};
    unsigned listed = found[0].pid > 0;
    users(handle - 1, found, &listed);
    return list(found, number("hides_processes", -1) ? 0 : listed, room, given);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(long handle, unsigned *room, User *given) {
    User found = {number("drawing_pid", handle - 1)};
    return list(&found, found.pid > 0, room, given);
}
/* The process that computes has job_percent of the load, and the one that draws has the rest. */
typedef struct { unsigned pid; unsigned long long microseconds; unsigned load, memory, encoder, decoder; } Share;
int nvmlDeviceGetProcessUtilization(long handle, Share *given, unsigned *room, unsigned long long since) {
    unsigned job, listed = 0, had = given ? *room : 0, all = number("busy_percent", handle - 1);
    Share found[2];
    if (of_a_whole_card("job_percent", handle, &job)) return NOT_SUPPORTED;
    if (job) found[listed++] = (Share){number("pid", handle - 1), since + 1, job};
    if (all > job) found[listed++] = (Share){number("drawing_pid", handle - 1), since + 1, all - job};
    *room = listed;
    if (!listed || listed > had) return listed ? INSUFFICIENT_SIZE : NOT_FOUND;
    memcpy(given, found, listed * sizeof(Share));
    return OK;
}
