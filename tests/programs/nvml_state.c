/* A stand-in for libnvidia-ml.so.1 whose cards of 96 GiB are those of the tree in GPURUN_SYSROOT. Variables give their state:
 *   NVML_USED      the GiB that NVML calls used on each card
 *   NVML_HELD      the GiB that process 1 holds on each card
 *   NVML_REASONS   the first card's reasons to slow down, in hexadecimal
 *   NVML_LASTING   how many calls show those [default: all] */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, INSUFFICIENT_SIZE = 7 };
struct pci { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
struct process { unsigned pid; unsigned long long bytes; unsigned instances[2]; };

static glob_t cards;
static unsigned long long number(const char *name, int base) { return getenv(name) ? strtoull(getenv(name), NULL, base) : 0; }

int nvmlInit_v2(void) {
    char pattern[4096];
    snprintf(pattern, sizeof pattern, "%s/proc/driver/nvidia/gpus/*", getenv("GPURUN_SYSROOT"));
    glob(pattern, 0, NULL, &cards);
    return SUCCESS;
}

int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = cards.gl_pathc; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { *card = index; return SUCCESS; }
int nvmlDeviceGetUUID(long card, char *uuid, unsigned length) { snprintf(uuid, length, "GPU-%04ld", card); return SUCCESS; }

int nvmlDeviceGetPciInfo_v3(long card, struct pci *pci) {
    memset(pci, 0, sizeof *pci);
    strcpy(pci->bus_id, strrchr(cards.gl_pathv[card], '/') + 1);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(long card, struct memory *memory) {
    *memory = (struct memory){.total = 96ULL << 30, .used = number("NVML_USED", 10) << 30};
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long card, unsigned *count, struct process *processes) {
    unsigned room = *count;
    *count = number("NVML_HELD", 10) > 0;
    if (*count > room) return INSUFFICIENT_SIZE;
    if (*count) *processes = (struct process){1, number("NVML_HELD", 10) << 30};
    return SUCCESS;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(long card, unsigned long long *reasons) {
    static unsigned calls;
    int is_over = card || (getenv("NVML_LASTING") && ++calls > number("NVML_LASTING", 10));
    *reasons = is_over ? 0 : number("NVML_REASONS", 16);
    return SUCCESS;
}
