// The plain MPI program that all_reduce.rs is measured beside, by the same method.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 7 };

static int rising(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

// The median time of one all-reduce of `length` floats, in microseconds.
static double measure(int length, int turns) {
    float *own = malloc(length * sizeof(float));
    float *total = malloc(length * sizeof(float));
    if (own == NULL || total == NULL) {
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (int index = 0; index < length; index++) {
        own[index] = 1;
    }

    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double began = MPI_Wtime();
        for (int turn = 0; turn < turns; turn++) {
            MPI_Allreduce(own, total, length, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        }
        times[round] = (MPI_Wtime() - began) / turns * 1e6;
    }
    free(own);
    free(total);

    qsort(times, ROUNDS, sizeof(double), rising);
    return times[ROUNDS / 2];
}

int main(int count, char **arguments) {
    int rank;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    const int cases[][2] = {{1, 20000}, {1 << 10, 5000}, {1 << 18, 100}, {1 << 24, 4}};
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        int bytes = cases[index][0] * sizeof(float);
        double micros = measure(cases[index][0], cases[index][1]);
        if (rank == 0) {
            printf("plain MPI %9d bytes %12.2f µs %8.3f GB/s\n", bytes, micros, bytes / micros / 1e3);
        }
    }
    return MPI_Finalize();
}
