// Preloaded, it lets 30 ms pass after each listing of a directory, so that what was listed is out of date when it is used.
// It spins, since a test may take a sleeping process for one that has finished its work.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <time.h>

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int closedir(DIR *directory) {
    for (double start = seconds(); seconds() - start < 0.03;) {}
    int (*real_closedir)(DIR *) = dlsym(RTLD_NEXT, "closedir");
    return real_closedir(directory);
}
