// Matrix products by cuBLASLt. Its matrices are column-major, so it is asked for the result's transpose:
// transpose(b) x transpose(a).
#include <cublasLt.h>

#include "base/library.h"
#include "device/gpu/model/vendor.h"

#define CUBLAS_FUNCTIONS(X)                                                                                  \
    X(cublasLtCreate)                                                                                        \
    X(cublasLtGetStatusString)                                                                               \
    X(cublasLtMatmul)                                                                                        \
    X(cublasLtMatmulAlgoGetHeuristic)                                                                        \
    X(cublasLtMatmulDescCreate)                                                                              \
    X(cublasLtMatmulDescSetAttribute)                                                                        \
    X(cublasLtMatrixLayoutCreate)                                                                            \
    X(cublasLtMatrixLayoutSetAttribute)                                                                      \
    X(cublasLtMatmulPreferenceCreate)                                                                        \
    X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulPreferenceDestroy)

#define TEXT_OF(number) LIBRARY_TEXT(number)
#define CUBLAS_FILE "libcublasLt.so." TEXT_OF(CUBLAS_VER_MAJOR)

static struct { CUBLAS_FUNCTIONS(LIBRARY_POINTER) } lt;

enum { WORKSPACE_BYTES = 32 << 20 }; // what NVIDIA asks for on Hopper
enum { ALIGNMENT = 16 };             // the most bytes that a matrix or a bias is said to be aligned to
enum { A, B, C, D, MATRICES };       // D = A x B + C, as cuBLASLt names them

// Every field is 64 bits, so that a request has no padding and can be a key.
typedef struct stored_matrix {
    int64_t dtype, transposed, rows, columns, leading, batch_stride, alignment;
} stored_matrix;

typedef struct request {
    char name[8];
    stored_matrix matrices[MATRICES];
    int64_t batch, has_bias;
} request;

typedef struct plan {
    bool made;
    int found; // 0 if cuBLASLt has no kernel for it
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[MATRICES];
    cublasLtMatmulHeuristicResult_t best;
} plan;

static void check(gpu *g, cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
        fail(g->failure, status == CUBLAS_STATUS_ALLOC_FAILED ? TD_ERROR_MEMORY : TD_ERROR_DEVICE,
             "matmul: cuBLASLt: %s", lt.cublasLtGetStatusString(status));
}

// Makes a call unless there has been a failure.
#define CALL(g, function, ...) (failed((g)->failure) ? (void)0 : check(g, lt.function(__VA_ARGS__)))
#define SET(g, function, object, attribute, type, value)                                                     \
    CALL(g, function, object, attribute, &(type){value}, sizeof(type))

static cudaDataType type_of(int64_t dtype) {
    return dtype == TD_F64 ? CUDA_R_64F : dtype == TD_BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

static bool is_bias(matrix_layout m) {
    return m.batch_stride == 0 && m.row_stride == 0 && m.column_stride == 1;
}

// The addends can be a bias, and then a matrix like the result.
static bool cublas_can_finish(const product *p) {
    const product_shape *s = &p->shape;
    int biases = s->addend_count > 0 && is_bias(s->addends[0]);
    if (s->out.dtype == TD_BF16) return s->rounded && s->addend_count == biases;
    return s->addend_count == biases ||
           (s->addend_count == biases + 1 && is_blas_matrix(s->addends[biases], s->columns));
}

// Read column-major, a BLAS matrix is its own transpose already.
static stored_matrix describe(const char *address, matrix_layout m, int64_t batch, int64_t rows,
                              int64_t columns) {
    bool upright = is_blas_matrix(m, columns);
    int64_t leading = upright ? m.row_stride : m.column_stride, size = dtype_size((td_dtype)m.dtype);
    int64_t batch_stride = batch > 1 ? m.batch_stride : 0;
    uint64_t bits = (uintptr_t)address | (uint64_t)((leading | batch_stride) * size) | ALIGNMENT;
    return (stored_matrix){m.dtype, !upright,     upright ? columns : rows, upright ? rows : columns,
                           leading, batch_stride, (int64_t)(bits & -bits)};
}

static void describe_operation(gpu *g, plan *p, const request *r) {
    const stored_matrix *m = r->matrices;
    bool wide = m[D].dtype == TD_F64;
    CALL(g, cublasLtMatmulDescCreate, &p->operation, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
         wide ? CUDA_R_64F : CUDA_R_32F);
    SET(g, cublasLtMatmulDescSetAttribute, p->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
        m[A].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(g, cublasLtMatmulDescSetAttribute, p->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
        m[B].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (r->has_bias) {
        SET(g, cublasLtMatmulDescSetAttribute, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
            CUBLASLT_EPILOGUE_BIAS);
        // The choice of a kernel takes the bias to be as aligned as this address is.
        SET(g, cublasLtMatmulDescSetAttribute, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t,
            ALIGNMENT);
    }
    for (int i = 0; i < MATRICES; i++) {
        CALL(g, cublasLtMatrixLayoutCreate, &p->layouts[i], type_of(m[i].dtype), (uint64_t)m[i].rows,
             (uint64_t)m[i].columns, m[i].leading);
        SET(g, cublasLtMatrixLayoutSetAttribute, p->layouts[i], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
            (int32_t)r->batch);
        SET(g, cublasLtMatrixLayoutSetAttribute, p->layouts[i], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            int64_t, m[i].batch_stride);
    }
}

// Partial sums must be joined in f32 and in a fixed order, which is the scheme COMPUTE_TYPE.
static void choose_algorithm(gpu *g, cublasLtHandle_t handle, plan *p, const request *r) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[MATRICES] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    cublasLtMatmulPreference_t wishes = NULL;
    CALL(g, cublasLtMatmulPreferenceCreate, &wishes);
    SET(g, cublasLtMatmulPreferenceSetAttribute, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
        WORKSPACE_BYTES);
    SET(g, cublasLtMatmulPreferenceSetAttribute, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (int i = 0; i < MATRICES; i++)
        SET(g, cublasLtMatmulPreferenceSetAttribute, wishes, alignments[i], uint32_t,
            (uint32_t)r->matrices[i].alignment);
    if (!failed(g->failure)) {
        cublasStatus_t status =
            lt.cublasLtMatmulAlgoGetHeuristic(handle, p->operation, p->layouts[A], p->layouts[B],
                                              p->layouts[C], p->layouts[D], wishes, 1, &p->best, &p->found);
        if (status == CUBLAS_STATUS_NOT_SUPPORTED)
            p->found = 0;
        else
            check(g, status);
    }
    if (wishes) lt.cublasLtMatmulPreferenceDestroy(wishes);
}

// cuBLASLt wants a bias aligned, and in the result's dtype.
static char *stage_bias(gpu *g, const product *p) {
    const product_shape *s = &p->shape;
    if (s->out.dtype == TD_F32 && (uintptr_t)p->addends[0] % ALIGNMENT == 0) return p->addends[0];
    char *copy = gpu_scratch(g, s->columns * dtype_size((td_dtype)s->out.dtype));
    copy_matrices(g, copy, (matrix_layout){0, 0, 1, s->out.dtype}, p->addends[0], s->addends[0], 1, 1,
                  s->columns);
    return copy;
}

static bool cublas_multiply(gpu *g, const product *p) {
    const product_shape *s = &p->shape;
    int biases = s->addend_count > 0 && is_bias(s->addends[0]);
    bool adds = s->addend_count > biases;
    const char *addend = adds ? p->addends[biases] : p->out;
    request r = {"matmul",
                 {describe(p->b, s->b, s->batch, s->depth, s->columns),
                  describe(p->a, s->a, s->batch, s->rows, s->depth),
                  describe(addend, adds ? s->addends[biases] : s->out, s->batch, s->rows, s->columns),
                  describe(p->out, s->out, s->batch, s->rows, s->columns)},
                 s->batch,
                 biases};

    library_load(g->failure, CUBLAS_FILE ":" CUDA_LIBRARY_FOLDER "/" CUBLAS_FILE,
                 "matrix products on CUDA need cuBLAS: install the CUDA toolkit",
                 LIBRARY_NAMES(CUBLAS_FUNCTIONS), &lt);
    cublasLtHandle_t *handle = gpu_remembered(g, "cublas", sizeof "cublas", sizeof(cublasLtHandle_t));
    plan *chosen = gpu_remembered(g, &r, sizeof r, sizeof *chosen);
    if (failed(g->failure)) return true;
    if (!*handle) CALL(g, cublasLtCreate, handle);
    if (!chosen->made) {
        describe_operation(g, chosen, &r);
        choose_algorithm(g, *handle, chosen, &r);
        chosen->made = !failed(g->failure);
    }
    if (!chosen->found) {
        gpu_notice(g, "some matrix products run on Treadle's own, slower kernels, since cuBLASLt has none");
        return false;
    }

    char *bias = biases ? stage_bias(g, p) : NULL,
         *workspace = gpu_scratch(g, (int64_t)chosen->best.workspaceSize);
    if (!gpu_is_live(g)) return true;
    static const float narrow[] = {0, 1};
    static const double wide[] = {0, 1};
    const void *one = &narrow[1], *addend_factor = &narrow[adds];
    if (s->out.dtype == TD_F64) one = &wide[1], addend_factor = &wide[adds];
    if (biases)
        SET(g, cublasLtMatmulDescSetAttribute, chosen->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, void *,
            bias);
    // In place, C and D are to have one descriptor.
    CALL(g, cublasLtMatmul, *handle, chosen->operation, one, p->b, chosen->layouts[A], p->a,
         chosen->layouts[B], addend_factor, addend, chosen->layouts[addend == p->out ? D : C], p->out,
         chosen->layouts[D], &chosen->best.algo, workspace, chosen->best.workspaceSize, g->queue);
    return true;
}

const product_library cublas_library = {1 << 20, true, cublas_can_finish, cublas_multiply};
