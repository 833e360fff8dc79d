/* Prints the PCI address of each device that CUDA shows it. It needs the driver's library, but no toolkit. */
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    if (!cuda) return fprintf(stderr, "%s\n", dlerror());
    int (*init)(unsigned) = dlsym(cuda, "cuInit");
    int (*get)(int *, int) = dlsym(cuda, "cuDeviceGet");
    int (*bus_id)(char *, int, int) = dlsym(cuda, "cuDeviceGetPCIBusId");
    int status = init(0), device;
    char address[32];
    for (int ordinal = 0; !status && !get(&device, ordinal); ordinal++)
        if (!(status = bus_id(address, sizeof address, device))) puts(address);
    return status;
}
