/* An MPI job in which one rank waits for a message that nobody sends, and the others wait for that rank.
 *   deadlock RANK
 * With a RANK that the job lacks, every rank waits for such a message. Each first creates the file `ready.RANK`.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void say_ready(int rank) {
    char name[32];
    sprintf(name, "ready.%d", rank);
    fclose(fopen(name, "w"));
}

__attribute__((noinline)) int write_checkpoint(int rank) {
    int message;
    say_ready(rank);
    MPI_Recv(&message, 1, MPI_INT, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return message;
}

__attribute__((noinline)) int exchange_halo(int rank) {
    say_ready(rank);
    return MPI_Barrier(MPI_COMM_WORLD) + 1;
}

int main(int argc, char **argv) {
    int rank, size, odd = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int result = rank == odd || odd >= size ? write_checkpoint(rank) : exchange_halo(rank);
    MPI_Finalize();
    return result;
}
