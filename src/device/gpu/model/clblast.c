// Large matrix products on OpenCL, by CLBlast.
//
// Its batched products will not do: once a matrix is large and fits their tiles, they ignore its offset and
// the stride between matrices. So a batch takes a call for each matrix, or if they are small, our kernel.
#include "base/library.h"
#include "device/gpu/model/vendor.h"
#include "device/gpu/opencl.h"

#include <clblast_c.h> // after opencl.h, which chooses the version

#define CLBLAST_FUNCTIONS(X) X(CLBlastSgemm) X(CLBlastDgemm)

static struct { CLBLAST_FUNCTIONS(LIBRARY_POINTER) } clblast;

enum { LEAST_WORK = 1 << 24 };

// It can add only to what the result holds.
static bool clblast_can_finish(const product *p) {
    const product_shape *s = &p->shape;
    return s->out.dtype != TD_BF16 && (s->addend_count == 0 || p->accumulates);
}

// Offsets and strides count elements.
typedef struct blas_matrix {
    CLBlastTranspose transpose;
    cl_mem memory;
    size_t offset, leading, stride;
} blas_matrix;

static blas_matrix describe(const char *address, matrix_layout m, int64_t columns) {
    bool upright = is_blas_matrix(m, columns);
    size_t bytes;
    cl_mem memory = opencl_memory(address, &bytes);
    return (blas_matrix){upright ? CLBlastTransposeNo : CLBlastTransposeYes, memory,
                         bytes / (size_t)dtype_size((td_dtype)m.dtype),
                         (size_t)(upright ? m.row_stride : m.column_stride), (size_t)m.batch_stride};
}

// Its kernels count elements from the start of a buffer in an int.
static bool is_in_reach(const char *address, matrix_layout m, int64_t batch, int64_t rows, int64_t columns) {
    int64_t span = (batch - 1) * m.batch_stride + (rows - 1) * m.row_stride + (columns - 1) * m.column_stride;
    return (int64_t)describe(address, m, columns).offset + span < INT32_MAX;
}

static bool suits(const product *p) {
    const product_shape *s = &p->shape;
    return (double)(s->rows * s->columns) * (double)s->depth >= LEAST_WORK &&
           is_in_reach(p->a, s->a, s->batch, s->rows, s->depth) &&
           is_in_reach(p->b, s->b, s->batch, s->depth, s->columns) &&
           is_in_reach(p->out, s->out, s->batch, s->rows, s->columns);
}

static bool clblast_multiply(gpu *g, const product *p) {
    if (!suits(p)) return false;
    library_load(g->failure, "libclblast.so.1",
                 "large matrix products on OpenCL need CLBlast: install libclblast1",
                 LIBRARY_NAMES(CLBLAST_FUNCTIONS), &clblast);
    if (!gpu_is_live(g)) return true;
    const product_shape *s = &p->shape;
    blas_matrix a = describe(p->a, s->a, s->depth), b = describe(p->b, s->b, s->columns),
                out = describe(p->out, s->out, s->columns);
    cl_command_queue queue = g->queue;
#define MATRIX(m) (m).memory, (m).offset + (m).stride *item, (m).leading
#define ARGUMENTS                                                                                            \
    CLBlastLayoutRowMajor, a.transpose, b.transpose, (size_t)s->rows, (size_t)s->columns, (size_t)s->depth,  \
        1, MATRIX(a), MATRIX(b), s->addend_count ? 1 : 0, MATRIX(out), &queue, NULL
    CLBlastStatusCode status = CLBlastSuccess;
    for (size_t item = 0; item < (size_t)s->batch && status == CLBlastSuccess; item++)
        status = s->a.dtype == TD_F64 ? clblast.CLBlastDgemm(ARGUMENTS) : clblast.CLBlastSgemm(ARGUMENTS);
    if (status == CLBlastTempBufferAllocFailure || status == CLBlastOpenCLOutOfResources)
        fail(g->failure, TD_ERROR_MEMORY,
             "matmul: CLBlast is out of device memory; use a smaller batch or model");
    else if (status != CLBlastSuccess)
        fail(g->failure, TD_ERROR_DEVICE, "matmul: CLBlast failed with status %d", status);
    return true;
}

const product_library clblast_library = {LEAST_WORK, false, clblast_can_finish, clblast_multiply};
