/* grow LOG: takes a mebibyte each time that the file LOG grows, until it is killed. So whoever writes LOG sees every step.
 * It gives up at 256 MiB, or if the file stays as it is for 100 s. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static off_t size_of(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size : 0;
}

int main(int count, char **words) {
    for (int i = 0; i < 256; i++) {
        char *volatile block = malloc(1 << 20);
        memset(block, 1, 1 << 20);
        alarm(100);
        off_t before = size_of(words[1]);
        while (size_of(words[1]) == before) usleep(5000);
    }
    return 0;
}
