/* A stand-in for the amdgpu kernel driver, preloaded under the real ROCm libraries.
 *
 * It is enough for a runtime to start and list its devices. It runs no kernels, and it never looks at the variables
 * that select GPUs: those are read by the runtime alone. MOCK_ROOT is a tree of tests/e2e/runtimes/nodes.rs.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/kfd_ioctl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define TOPOLOGY "/sys/devices/virtual/kfd/kfd/topology"

static int starts(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }
static int is_device(const char *path) { return !strcmp(path, "/dev/kfd") || starts(path, "/dev/dri/renderD"); }

/* The place of `path` in the tree, if it is one of the driver's files. */
static const char *moved(const char *path, char *buffer) {
    const char *root = getenv("MOCK_ROOT");
    if (!root || !path || !(is_device(path) || starts(path, TOPOLOGY) || starts(path, "/sys/devices/system/node/node")))
        return path;
    snprintf(buffer, PATH_MAX, "%s%s", root, path);
    return buffer;
}

/* A device is a sparse memory file, so that the runtime can map any offset of it. */
int open(const char *path, int flags, ...) {
    char buffer[PATH_MAX];
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    const char *place = moved(path, buffer);
    int fd = REAL(open)(place, flags, mode);
    if (fd < 0 || place == path || !is_device(path)) return fd;
    close(fd);
    fd = memfd_create("mock-gpu", MFD_CLOEXEC);
    return ftruncate(fd, 1LL << 40) ? -1 : fd;
}
int open64(const char *, int, ...) __attribute__((alias("open")));

static ssize_t refuse(void *cookie, char *data, size_t size) { return errno = EPERM, -1; }

/* Under a device cgroup a denied GPU's files open, and reading them fails. In the tree they are missing. */
FILE *fopen(const char *path, const char *mode) {
    char buffer[PATH_MAX];
    FILE *file = REAL(fopen)(moved(path, buffer), mode);
    int node, end = 0;
    if (!file && sscanf(path, TOPOLOGY "/nodes/%d/gpu_id%n", &node, &end) && end)
        return fopencookie(NULL, mode, (cookie_io_functions_t){.read = refuse});
    return file;
}
FILE *fopen64(const char *, const char *) __attribute__((alias("fopen")));

DIR *opendir(const char *path) {
    char buffer[PATH_MAX];
    return REAL(opendir)(moved(path, buffer));
}

/* The driver packs a type and a GPU into the top of an offset, far beyond the end of the memory file. */
void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    return REAL(mmap)(address, size, protection, flags, fd, offset & ((1LL << 40) - 1));
}
void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

static void list_apertures(struct kfd_ioctl_get_process_apertures_new_args *args) {
    struct kfd_process_device_apertures *out = (void *)args->kfd_process_device_apertures_ptr;
    unsigned count = 0;
    for (int node = 0;; node++) {
        char path[PATH_MAX];
        unsigned id = 0;
        snprintf(path, sizeof path, TOPOLOGY "/nodes/%d", node);
        DIR *directory = opendir(path);
        if (!directory) break;
        closedir(directory);
        FILE *file = fopen(strcat(path, "/gpu_id"), "r");
        int is_gpu = fscanf(file, "%u", &id) == 1 && id;
        fclose(file);
        if (is_gpu && count < args->num_of_nodes)
            out[count] = (struct kfd_process_device_apertures){
                .gpu_id = id, .gpuvm_base = 1 << 24, .gpuvm_limit = (1ULL << 47) - 1,
                .lds_base = 1ULL << 48, .lds_limit = 1ULL << 48 | 0xffffffff,
                .scratch_base = 2ULL << 48, .scratch_limit = 2ULL << 48 | 0xffffffff};
        count += is_gpu;
    }
    args->num_of_nodes = count;
}

/* Requests that are not listed succeed and do nothing. */
static int kfd(unsigned number, void *argument) {
    static __u64 next_offset = 1 << 20;
    static unsigned next_event = 1;
    switch (number) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION):
        *(struct kfd_ioctl_get_version_args *)argument = (struct kfd_ioctl_get_version_args){1, 11};
        break;
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
        list_apertures(argument);
        break;
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS): {
        struct kfd_ioctl_get_clock_counters_args *args = argument;
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        args->system_clock_freq = 1000000000;
        args->gpu_clock_counter = args->cpu_clock_counter = args->system_clock_counter = now.tv_sec * 1000000000 + now.tv_nsec;
        break;
    }
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU): {
        struct kfd_ioctl_alloc_memory_of_gpu_args *args = argument;
        args->handle = args->mmap_offset = __sync_fetch_and_add(&next_offset, (args->size + 4095) & ~4095ULL);
        break;
    }
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT): {
        struct kfd_ioctl_create_event_args *args = argument;
        args->event_id = args->event_slot_index = __sync_fetch_and_add(&next_event, 1) % KFD_SIGNAL_EVENT_LIMIT;
        break;
    }
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS):
        usleep(1000);
        ((struct kfd_ioctl_wait_events_args *)argument)->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
        break;
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE):
        ((struct kfd_ioctl_set_xnack_mode_args *)argument)->xnack_enabled = 0;
        break;
    }
    return 0;
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return _IOC_TYPE(request) == AMDKFD_IOCTL_BASE ? kfd(_IOC_NR(request), argument) : REAL(ioctl)(fd, request, argument);
}

/* libdrm is asked only for a card's name, family and clock, which play no part in choosing one. */
int drmOpenRender(int minor) { return open("/dev/null", O_RDWR | O_CLOEXEC); }
int amdgpu_device_initialize(int fd, unsigned *major, unsigned *minor, void **device) { return *device = (void *)(long)fd, 0; }
int amdgpu_device_deinitialize(void *device) { return 0; }
int amdgpu_device_get_fd(void *device) { return dup((long)device); }
int amdgpu_query_gpu_info(void *device, unsigned *info) {
    enum { COUNTER_KHZ = 18 }; /* the last word that is read */
    memset(info, 0, COUNTER_KHZ * sizeof *info);
    return info[COUNTER_KHZ] = 100000, 0;
}
const char *amdgpu_get_marketing_name(void *device) { return "Mock GPU"; }
