// One thread trains a language model while another writes with it, and cancels the training once the model
// knows its text. Each has its own context. The writer reads a copy of the weights, which is refreshed while
// it waits.
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <treadle/treadle.h>

#define PROMPT "Press the "
#define REST "treadle, throw the shuttle, beat the weft. "
static const char TEXT[] = PROMPT REST PROMPT REST PROMPT REST PROMPT REST;

typedef struct application {
    td_context *training;
    td_model *model, *copy;
    sem_t copy_is_free, copy_is_fresh;
    int copy_step;
    atomic_bool training_has_ended;
} application;

// Between steps the weights are whole. Training never waits for the writer.
static bool offer_copy(const td_step *step, void *user) {
    application *a = user;
    if (step->number % 10 != 0 || sem_trywait(&a->copy_is_free) != 0) return true;
    const td_map *from = td_model_parameters(a->model), *to = td_model_parameters(a->copy);
    bool was_tracking = td_set_tracking(a->training, false);
    for (size_t i = 0; i < td_map_count(from); i++)
        td_copy_into(a->training, td_map_tensor(to, i), td_map_tensor(from, i));
    td_set_tracking(a->training, was_tracking);
    a->copy_step = (int)step->number;
    sem_post(&a->copy_is_fresh);
    return true;
}

static void *train(void *user) {
    application *a = user;
    td_context *c = a->training;
    td_dataset *text = td_dataset_from_text(c, td_model_tokenizer(c, a->model), TEXT, strlen(TEXT));
    td_train_options options = {
        .trainer.batch = 2,
        .schedule = {.kind = TD_SCHEDULE_CONSTANT, .rate = 0.003},
        .steps = 100000,
        .on_step = offer_copy,
        .user = a,
    };
    td_train(c, a->model, text, options);
    td_dataset_destroy(text);
    a->training_has_ended = true;
    sem_post(&a->copy_is_fresh);
    return NULL;
}

static void write_until_learnt(td_context *c, application *a) {
    td_generate_options options = {.sampling.greedy = true, .max_tokens = sizeof REST - 1};
    for (bool learnt = false; !learnt && !td_error(c);) {
        if (sem_wait(&a->copy_is_fresh) != 0 || a->training_has_ended) return;
        td_generation g = td_generate(c, a->copy, PROMPT, options);
        printf("step %d: " PROMPT "%s\n", a->copy_step, g.text ? g.text : "");
        learnt = g.text && strcmp(g.text, REST) == 0;
        td_generation_free(&g);
        sem_post(&a->copy_is_free);
    }
}

int main(void) {
    td_context *c = td_context_create((td_context_options){.threads = 1});
    application a = {.training = td_context_create((td_context_options){.threads = 1})};
    td_model_config config = {.context = 64, .layers = 1, .block = {.width = 32, .heads = 2}};
    a.model = td_model_create(a.training, config, (td_model_options){0});
    a.copy = td_model_create(c, config, (td_model_options){0});
    sem_init(&a.copy_is_free, 0, 1);
    sem_init(&a.copy_is_fresh, 0, 0);

    pthread_t trainer;
    if (pthread_create(&trainer, NULL, train, &a) == 0) {
        write_until_learnt(c, &a);
        td_cancel(a.training);
        pthread_join(trainer, NULL);
    }

    bool failed = td_error(c) != TD_OK || td_error(a.training) != TD_CANCELLED;
    printf("training: %s\n", td_error_message(a.training));
    if (td_error(c)) fprintf(stderr, "%s\n", td_error_message(c));
    td_model_destroy(c, a.copy);
    td_model_destroy(a.training, a.model);
    td_context_destroy(a.training);
    td_context_destroy(c);
    return failed;
}
