/* A debugger that attaches to the process which its last argument names, and then hangs.
 * It never takes the SIGSTOP that attaching sends, so that process is left stopped when this one is killed.
 * It creates the file that ATTACHED names, which holds its own pid.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (ptrace(PTRACE_ATTACH, atoi(argv[argc - 1]), NULL, NULL) != 0) return 1;
    FILE *file = fopen(getenv("ATTACHED"), "w");
    fprintf(file, "%d\n", getpid());
    fclose(file);
    sleep(600);
}
