// A td_group over MPI. An error of MPI's, such as a process that has died, ends the whole job, as is its
// default.
#include "module.h"

#include <mpi.h>

enum { MOST_AT_ONCE = 1 << 20 }; // MPI allocates a buffer for each call, which at this size stays in cache

static void sum(void *values, size_t count, td_dtype dtype, void *user) {
    (void)user;
    size_t size = dtype == TD_F64 ? sizeof(double) : sizeof(float);
    for (size_t at = 0; at < count; at += MOST_AT_ONCE)
        MPI_Allreduce(MPI_IN_PLACE, (char *)values + at * size, // NOLINT(performance-no-int-to-ptr)
                      (int)(count - at < MOST_AT_ONCE ? count - at : MOST_AT_ONCE),
                      dtype == TD_F64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void end(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}

mpi_job treadle_mpi_begin(void) {
    mpi_job job = {.group.sum = sum, .end = end};
    int granted;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted);
    job.allows_threads = granted >= MPI_THREAD_FUNNELED;
    MPI_Comm_rank(MPI_COMM_WORLD, &job.group.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.group.count);
    MPI_Comm machine;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &job.local_rank);
    MPI_Comm_size(machine, &job.local_count);
    MPI_Comm_free(&machine);
    return job;
}
