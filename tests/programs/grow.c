/* Takes a mebibyte every 20 ms until it is killed. It gives up at 256 MiB. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void) {
    for (int i = 0; i < 256; i++) {
        char *volatile block = malloc(1 << 20);
        memset(block, 1, 1 << 20);
        usleep(20000);
    }
    return 0;
}
