/* The least that any wrapper can cost: a static program that only becomes another. */
#include <unistd.h>

int main(int argc, char **argv) {
    execv(argv[1], argv + 1);
    return 127;
}
