/* spin SECONDS [MEBIBYTES]: keeps that much memory, and OpenMP's threads busy. With -DWITH_MPI the ranks instead meet at a
 * barrier over and over, and rank 0 appends to the file `progress` each time. It prints each TERM and USR1 that it gets.
 * It makes the file `ready.PID` once all of that is under way, and ends early once the file `enough` exists.
 * The time counts from when it has the memory. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

char *volatile kept;

static void note(int signal) {
    const char *line = signal == SIGTERM ? "got TERM\n" : "got USR1\n";
    if (write(1, line, strlen(line)) < 0 || signal == SIGTERM) _exit(143);
}

static void announce(const char *event) {
    char name[32];
    snprintf(name, sizeof name, "%s.%d", event, getpid());
    close(creat(name, 0666));
}

static int has_time(time_t end) { return time(NULL) < end && access("enough", F_OK) != 0; }

int main(int count, char **words) {
    size_t bytes = count > 2 ? (size_t)atoi(words[2]) << 20 : 1;
    kept = memset(malloc(bytes), 1, bytes);
    time_t end = time(NULL) + atoi(words[1]);
    signal(SIGTERM, note);
    signal(SIGUSR1, note);
#ifdef WITH_MPI
    int rank, goes_on = 1;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    announce("ready");
    for (int round = 0; goes_on; round++) {
        FILE *progress = rank == 0 ? fopen("progress", "a") : NULL;
        if (progress) fputs(".", progress), fclose(progress);
        /* The rank that STOPS names hangs the job, after making the file `stopping.PID`. */
        if (round == 5 && getenv("STOPS") && atoi(getenv("STOPS")) == rank) {
            announce("stopping");
            raise(SIGSTOP);
        }
        usleep(20000);
        goes_on = has_time(end);
        MPI_Allreduce(MPI_IN_PLACE, &goes_on, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }
    MPI_Finalize();
#else
#pragma omp parallel
    {
#pragma omp barrier
#pragma omp master
        announce("ready");
        while (has_time(end)) {}
    }
#endif
    return 0;
}
