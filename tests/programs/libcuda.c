/* A stand-in for libcuda.so.1 with one card, on bus 03. CUDA_DOES says how it misbehaves. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int does(const char *what) { return getenv("CUDA_DOES") && !strcmp(getenv("CUDA_DOES"), what); }

__attribute__((constructor)) static void loaded(void) { fclose(fopen("cuda-was-loaded", "w")); }

int cuInit(unsigned flags) {
    if (does("hang")) pause();
    if (does("crash")) *(volatile int *)NULL = 0;
    if (does("exit")) fputs("giving up\n", stderr), exit(0);
    if (does("chatter")) fputs("{\"debug\": 1}\nno end of line", stdout), fflush(stdout);
    return does("fail") ? 802 : does("lose-the-gpu") ? 100 : 0;
}

int cuGetErrorName(int status, const char **name) { *name = status == 802 ? "CUDA_ERROR_SYSTEM_NOT_READY" : NULL; return !*name; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetPCIBusId(char *text, int length, int device) { snprintf(text, length, "0000:03:00.0"); return 0; }
