// What the command gets from treadle-mpi.so, which holds all its use of MPI and is loaded only under a
// launcher.
#pragma once

#include "treadle/train.h"

typedef struct mpi_job {
    td_group group;
    int local_rank, local_count; // among the processes of this machine
    bool allows_threads;         // beside the one that calls MPI
    void (*end)(void);           // waits for all of them
} mpi_job;

__attribute__((visibility("default"))) mpi_job treadle_mpi_begin(void);
