// All that the headers let threads share, used by several at once, each through its own context.
#include <pthread.h>

#include "lm/models.h"
#include "onnx/writer.h"

enum { THREADS = 3, RESULTS = 9 };

static const char TEXT[] = "Over one thread and under the next, over one thread and under the next again.";

typedef struct shared {
    td_tensor *x; // [4, 3]
    td_kernel *kernel;
    td_onnx *onnx;
    td_model *model;
    td_tokenizer *tokenizer;
    td_template *template;
    td_dataset *dataset;
    td_tensor_file *file;
} shared;

typedef struct visitor {
    const shared *shared;
    double results[RESULTS];
    td_status status;
} visitor;

static double total(td_context *c, td_tensor *x) {
    return td_item(c, td_sum(c, x, (td_reduce_options){0}));
}

static double total_of_ids(td_context *c, const int32_t *ids, size_t count) {
    return total(c, td_from_array(c, TD_I32, TD_SHAPE((int64_t)count), ids));
}

static double gradient_through_kernel(td_context *c, const shared *s) {
    td_tensor *scale = td_track(c, td_ones(c, TD_F32, td_shape_of(s->x)));
    td_tensor *y = td_kernel_run(c, s->kernel, TD_LIST(td_tensor *, s->x, scale), (td_kernel_run_options){0});
    td_backward(c, td_sum(c, y, (td_reduce_options){0}), NULL);
    return total(c, td_grad(scale));
}

static double conversation(td_context *c, const shared *s) {
    size_t count;
    int32_t *ids = td_template_tokenize(c, s->template, (td_message[]){{"user", TEXT}}, 1, &count,
                                        (td_render_options){.generation_prompt = true});
    double sum = total_of_ids(c, ids, count);
    td_free(ids);
    return sum;
}

static double generation(td_context *c, const shared *s) {
    td_generation g =
        td_generate(c, s->model, "Over", (td_generate_options){.max_tokens = 5, .ignore_end = true});
    double sum = total_of_ids(c, g.ids, g.count);
    td_generation_free(&g);
    return sum;
}

static double training_of_its_own(td_context *c, const shared *s) {
    td_model *model = small_model(c, TD_LLAMA, 8, 1);
    double loss = td_train(c, model, s->dataset, (td_train_options){.steps = 2}).loss;
    td_model_destroy(c, model);
    return loss;
}

static void *visit(void *user) {
    visitor *v = user;
    const shared *s = v->shared;
    td_context *c = td_context_create((td_context_options){.threads = 2});
    td_tensor *x = td_retain(c, s->x), *outputs[2] = {0};
    double *result = v->results;
    *result++ = total(c, td_matmul(c, x, td_transpose(c, x, 0, 1)));
    *result++ = gradient_through_kernel(c, s);
    td_onnx_run(c, s->onnx, &x, 1, outputs, 2);
    *result++ = total(c, outputs[0]);
    *result++ = conversation(c, s);
    *result++ = generation(c, s);
    *result++ = td_evaluate_dataset(c, s->model, s->dataset, (td_evaluate_options){0}).loss;
    *result++ = training_of_its_own(c, s);
    *result++ = total(c, td_tensor_file_read(c, s->file, "w"));
    td_model *loaded = td_model_load(c, "model", (td_model_load_options){0});
    *result++ = generation(c, &(shared){.model = loaded});
    td_model_destroy(c, loaded);
    td_release(c, x);
    v->status = td_error(c);
    td_context_destroy(c);
    return NULL;
}

static shared make_shared(td_context *c) {
    shared s = {td_retain(c, noisy(c, TD_SHAPE(4, 3)))};
    s.kernel = td_kernel_create(c, "kernel k(u, scale) -> v { v = scale * u[row - 1, column]; }",
                                (td_kernel_options){0});
    put_layer("layer.onnx");
    s.onnx = td_onnx_load(c, "layer.onnx", (td_onnx_options){0});
    s.file = td_tensor_file_open(c, "layer.onnx");
    s.model = small_model(c, TD_QWEN3, 16, 0);
    td_model_save(c, s.model, "model", (td_model_save_options){0});
    s.tokenizer = td_tokenizer_from_text(c, TEXT, strlen(TEXT), 270);
    s.template = td_template_create(c, TD_CHATML, (td_template_options){.tokenizer = s.tokenizer});
    s.dataset = td_dataset_from_text(c, td_model_tokenizer(c, s.model), TEXT, strlen(TEXT));
    assert_ok(c);
    return s;
}

static void release_shared(td_context *c, const shared *s) {
    td_dataset_destroy(s->dataset);
    td_template_destroy(s->template);
    td_tokenizer_destroy(s->tokenizer);
    td_model_destroy(c, s->model);
    td_tensor_file_close(s->file);
    td_onnx_destroy(c, s->onnx);
    td_kernel_destroy(s->kernel);
    td_release(c, s->x);
}

// The threads come first, so that it is they who fill whatever is made at first use.
static void threads_that_share_everything_get_the_results_of_one_alone(void **state) {
    shared s = make_shared(*state);
    visitor visitors[THREADS], alone = {&s};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        visitors[i] = alone;
        assert_int_equal(pthread_create(&threads[i], NULL, visit, &visitors[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    visit(&alone);
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(visitors[i].status, TD_OK);
        assert_memory_equal(visitors[i].results, alone.results, sizeof alone.results);
    }
    release_shared(*state, &s);
}

int main(void) {
    const struct CMUnitTest tests[] = {DISK_TEST(threads_that_share_everything_get_the_results_of_one_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
