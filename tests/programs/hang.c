/* A rank that hangs without MPI, whose libraries would let any process attach to it under Yama.
 *   hang RANK ODD
 * Rank ODD sleeps in another function than the rest. Each first creates the file `ready.RANK`, which holds its pid.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void say_ready(const char *rank) {
    char name[32];
    sprintf(name, "ready.%.9s", rank);
    FILE *file = fopen(name, "w");
    fprintf(file, "%d\n", getpid());
    fclose(file);
}

__attribute__((noinline)) void write_checkpoint(const char *rank) {
    say_ready(rank);
    for (;;) pause();
}

__attribute__((noinline)) void exchange_halo(const char *rank) {
    say_ready(rank);
    for (;;) sleep(600);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    if (strcmp(argv[1], argv[2]) == 0) write_checkpoint(argv[1]);
    exchange_halo(argv[1]);
}
