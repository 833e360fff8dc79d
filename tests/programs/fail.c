/* An MPI job in which one rank fails while the others wait for it.
 *   fail RANK crash|abort|exit
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("step 1: max error = 3e-07\n");
    fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == atoi(argv[1])) {
        if (!strcmp(argv[2], "crash")) raise(SIGSEGV);
        fprintf(stderr, "cannot open the mesh\n");
        if (!strcmp(argv[2], "abort")) MPI_Abort(MPI_COMM_WORLD, 3);
        exit(3);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
