/* read_all FILE MIB: each rank reads MIB interleaved blocks of a mebibyte from a sparse file, collectively.
 * The ROMIO of Open MPI 4 crashes on this from 2048 blocks, with two ranks or more. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size, read, blocks = atoi(argv[2]);
    MPI_Datatype block, view;
    MPI_File file;
    MPI_Status status;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Type_contiguous(1 << 20, MPI_BYTE, &block);
    MPI_Type_commit(&block);
    MPI_Type_create_subarray(2, (int[]){blocks, size}, (int[]){blocks, 1}, (int[]){0, rank}, MPI_ORDER_C, block, &view);
    MPI_Type_commit(&view);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, argv[1], MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 0, block, view, "native", MPI_INFO_NULL);
    MPI_File_read_all(file, malloc((size_t)blocks << 20), blocks, block, &status);
    MPI_Get_count(&status, block, &read);
    printf("rank %d read %d MiB\n", rank, read);
    MPI_File_close(&file);
    return MPI_Finalize();
}
