// Preloaded into a program of one thread, this runs its main again and again, each time in a fork with one
// fault. It stands in for the C library's allocator and file calls, so other libraries meet the faults too.
//
// sweep.py sends an `order` on the socket that is standard input, and gets an `outcome` back.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved

// In the order of FAULTS in trials.py, which describes them.
enum { NONE, ALLOCATION, EXHAUSTION, CALL, FULL_DISK, KILL, TERMINATION, KILL_ANYWHERE };
enum { MOST_CPU_SECONDS = 20, MOST_DESCRIPTORS = 32, MOST_FRAMES = 16 };

static struct {
    int64_t fault, at; // `at` counts from 0
    int64_t traced;    // whether to print the stack at the fault
} order;

static struct outcome {
    int64_t status;                    // of the exit, or minus the signal
    int64_t allocations, calls, bytes; // that were asked for
    int64_t blocks, descriptors;       // that were left at the exit
    int64_t struck, struck_json_c;     // whether the fault came, and whether to an allocation by json-c
} unshared, *seen = &unshared;

static void strike(void) {
    if (seen->struck) return;
    seen->struck = true;
    void *frames[MOST_FRAMES];
    if (order.traced) backtrace_symbols_fd(frames, backtrace(frames, MOST_FRAMES), STDERR_FILENO);
}

static bool is_due(int64_t fault, int64_t count) {
    if (order.fault != fault || order.at != count) return false;
    strike();
    return true;
}

static void pass_moment(void) {
    if (is_due(KILL_ANYWHERE, seen->allocations + seen->calls)) raise(SIGKILL);
}

// glibc's own allocator, and its call that frees what it keeps for the life of a process.
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *memory);
void __libc_freeres(void);

static bool may_allocate(const void *caller) {
    pass_moment();
    int64_t count = seen->allocations++;
    if (is_due(ALLOCATION, count) || is_due(EXHAUSTION, count)) {
        Dl_info place;
        seen->struck_json_c = dladdr(caller, &place) && strstr(place.dli_fname, "libjson-c");
    } else if (order.fault != EXHAUSTION || count < order.at) {
        return true;
    }
    errno = ENOMEM;
    return false;
}

#define MAY_ALLOCATE() may_allocate(__builtin_return_address(0))

static void *counted(void *memory) {
    seen->blocks += memory != NULL;
    return memory;
}

void *malloc(size_t size) {
    return MAY_ALLOCATE() ? counted(__libc_malloc(size)) : NULL;
}

void *calloc(size_t count, size_t size) {
    return MAY_ALLOCATE() ? counted(__libc_calloc(count, size)) : NULL;
}

void *realloc(void *memory, size_t size) {
    if (!MAY_ALLOCATE()) return NULL;
    seen->blocks -= memory != NULL;
    return counted(__libc_realloc(memory, size));
}

int posix_memalign(void **memory, size_t alignment, size_t size) {
    void *aligned = MAY_ALLOCATE() ? counted(__libc_memalign(alignment, size)) : NULL;
    if (aligned) *memory = aligned;
    return aligned ? 0 : ENOMEM;
}

void free(void *memory) {
    seen->blocks -= memory != NULL;
    __libc_free(memory);
}

static bool may_call(void) {
    pass_moment();
    int64_t count = seen->calls++;
    if (is_due(KILL, count)) raise(SIGKILL);
    if (is_due(TERMINATION, count)) raise(SIGTERM);
    if (!is_due(CALL, count)) return true;
    errno = EIO;
    return false;
}

#define REAL(name)                                                                                           \
    ({                                                                                                       \
        static __typeof__(name) *real;                                                                       \
        real ? real : (real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name));                                  \
    })

#define FALLIBLE(type, name, parameters, ...)                                                                \
    type name parameters {                                                                                   \
        return may_call() ? REAL(name)(__VA_ARGS__) : -1;                                                    \
    }

FALLIBLE(ssize_t, read, (int file, void *bytes, size_t count), file, bytes, count)
FALLIBLE(ssize_t, pread, (int file, void *bytes, size_t count, off_t offset), file, bytes, count, offset)
FALLIBLE(int, fsync, (int file), file)
FALLIBLE(int, ftruncate, (int file, off_t size), file, size)
FALLIBLE(int, flock, (int file, int operation), file, operation)
FALLIBLE(int, rename, (const char *from, const char *to), from, to)
FALLIBLE(int, mkdir, (const char *path, mode_t mode), path, mode)
FALLIBLE(int, remove, (const char *path), path)

DIR *opendir(const char *path) {
    return may_call() ? REAL(opendir)(path) : NULL;
}

int open(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return may_call() ? REAL(open)(path, flags, mode) : -1;
}

// Linux gives the descriptor back even when it reports a failure.
int close(int file) {
    int result = REAL(close)(file);
    return may_call() ? result : -1;
}

// A kill tears a write in half, and a disk that fills takes as much as it has room for.
ssize_t write(int file, const void *bytes, size_t count) {
    if (file == STDERR_FILENO) return REAL(write)(file, bytes, count);
    if (order.fault == KILL && order.at == seen->calls) REAL(write)(file, bytes, count / 2);
    if (!may_call()) return -1;
    if (file == STDOUT_FILENO) return REAL(write)(file, bytes, count);
    if (order.fault == FULL_DISK && seen->bytes + (int64_t)count > order.at) {
        strike();
        count = (size_t)(order.at - seen->bytes);
        if (count == 0) return errno = ENOSPC, -1;
    }
    seen->bytes += (int64_t)count;
    return REAL(write)(file, bytes, count);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static void count_what_is_left(void) {
    order.fault = NONE;
    __libc_freeres();
    for (int file = STDERR_FILENO + 1; file < MOST_DESCRIPTORS; file++)
        seen->descriptors += fcntl(file, F_GETFD) >= 0;
}

// Only the forks return from this, and go on to main.
__attribute__((constructor)) static void serve(void) {
    struct outcome *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    backtrace(&(void *){NULL}, 1); // its first call allocates
    for (__typeof__(order) next; read(STDIN_FILENO, &next, sizeof next) == sizeof next;) {
        *shared = (struct outcome){0};
        pid_t child = fork();
        if (child == 0) {
            setrlimit(RLIMIT_CPU, &(struct rlimit){MOST_CPU_SECONDS, MOST_CPU_SECONDS});
            atexit(count_what_is_left);
            seen = shared;
            order = next;
            return;
        }
        int status;
        if (child < 0 || waitpid(child, &status, 0) != child) break;
        shared->status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
        if (write(STDIN_FILENO, shared, sizeof *shared) != sizeof *shared) break;
    }
    _exit(0);
}
