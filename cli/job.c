// Joining the other processes that mpirun or Slurm has started.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "train.h"
#include "treadle/device.h"

// By the variables of Open MPI's mpirun, of MPICH's, and of srun.
static long processes_launched(void) {
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *count = getenv(names[i]);
        if (count) return strtol(count, NULL, 10);
    }
    return 1;
}

// Processes that the launcher has not bound to cores of their own would each take all of the machine's.
static void share_cores(const mpi_job *job, td_context_options *options) {
    td_context *c = td_context_create((td_context_options){0});
    long allowed = td_context_threads(c), even = sysconf(_SC_NPROCESSORS_ONLN) / job->local_count;
    td_context_destroy(c);
    options->threads = (int)(even < 1 ? 1 : even < allowed ? even : allowed);
}

// Unless one is named, the processes of a machine take its GPUs of that kind in turn. OpenCL also lists CPUs
// and built-in graphics, so there they keep to the first device's model.
static void share_gpus(mpi_job *job, td_context_options *options) {
    enum { MOST_DEVICES = 64 };
    static td_device_info found[MOST_DEVICES];
    const char *kind = options->device;
    const td_device_info *usable[MOST_DEVICES];
    if (!kind || strcmp(kind, "cpu") == 0 || strchr(kind, ':')) return;
    size_t listed = td_devices(found, MOST_DEVICES), count = 0;
    for (const td_device_info *d = found; d < found + listed && d < found + MOST_DEVICES; d++) {
        if (strncmp(d->name, kind, strlen(kind)) != 0 || *d->problem) continue;
        if (count == 0 || strcmp(kind, "cuda") == 0 || strcmp(d->description, usable[0]->description) == 0)
            usable[count++] = d;
    }
    if (count == 0) return;
    size_t own = (size_t)job->local_rank % count;
    options->device = usable[own]->name;
    job->group.sharers = (int)(((size_t)job->local_count - own + count - 1) / count);
}

mpi_job job_begin(td_context_options *options) {
    long launched = processes_launched();
    if (launched <= 1) return (mpi_job){0};
    void *module = dlopen("treadle-mpi.so", RTLD_NOW | RTLD_GLOBAL);
    mpi_job (*begin)(void) = module ? (mpi_job(*)(void))dlsym(module, "treadle_mpi_begin") : NULL;
    if (!begin) {
        note("treadle: it was started as %ld processes, but cannot use MPI (%s); install Open MPI, and build "
             "Treadle again if it was built without",
             launched, dlerror());
        exit(EXIT_FAILED);
    }
    mpi_job job = begin();
    if (job.group.count != launched) {
        note("treadle: it was started as %ld processes, but MPI joined %d; use the mpirun of the MPI that "
             "Treadle was built with, or srun --mpi=pmix",
             launched, job.group.count);
        exit(EXIT_FAILED);
    }
    if (!job.allows_threads) {
        note("treadle: this MPI does not allow threads; use one that has MPI_THREAD_FUNNELED");
        exit(EXIT_FAILED);
    }
    if (!options->threads) share_cores(&job, options);
    job.group.sharers = job.local_count;
    share_gpus(&job, options);
    return job;
}

// A process that left early with a failure would make the launcher kill the first one while it saves.
int job_end(const mpi_job *job, int status) {
    if (job->end) job->end();
    return job->group.rank == 0 ? status : EXIT_DONE;
}
