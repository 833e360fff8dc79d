/* With a mode and a command, sets that memory policy on NUMA node 0 and runs the command. Without, prints the mode. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **words) {
    unsigned long nodes = 1;
    int mode;
    if (count == 1) return syscall(SYS_get_mempolicy, &mode, NULL, 0, NULL, 0) || printf("%d\n", mode) < 0;
    if (syscall(SYS_set_mempolicy, atoi(words[1]), &nodes, 64)) return 1;
    return execvp(words[2], words + 2);
}
