// What the commands share: options, exit statuses, standard output, progress and signals.
#pragma once

#include <json-c/json_object.h>
#include <limits.h>

#include "treadle/context.h"
#include "treadle/generate.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_INTERRUPTED = 130 };

// The commands. argv[0] is the command's name, and the result is the exit status.
int train_command(int argc, const char **argv);
int generate_command(int argc, const char **argv);
int chat_command(int argc, const char **argv);
int serve_command(int argc, const char **argv);
int eval_command(int argc, const char **argv);
int tokenize_command(int argc, const char **argv);
int convert_command(int argc, const char **argv);
int train_tokenizer_command(int argc, const char **argv);
int run_command(int argc, const char **argv);
int kernel_command(int argc, const char **argv);
int inspect_command(int argc, const char **argv);
int devices_command(int argc, const char **argv);

// What `inspect --dot` prints (inspect_drawing.c). `base` may be NULL.
void print_drawing(td_context *c, const char *name, const char *base, bool json);

// Options (options.c).

typedef struct text_list {
    const char **items;
    size_t count;
} text_list;

// Set the one pointer that says what kind of option it is. What it points to keeps its value unless the
// option is given. An entry with only `help` is a heading in --help, and an empty entry ends the table.
typedef struct option {
    const char *name;        // "steps" for --steps
    const char *placeholder; // "N"; for a choice, the choices: "muon|adamw|sgd"
    const char *help;
    bool *flag;
    int64_t *integer;
    double *number;    // finite
    int *choice;       // its position in the placeholder, from 0
    const char **text; // not empty
    text_list *texts;  // for an option that may be repeated
    double least;      // the range of an integer or number. By default it is anything from 0 up
    double most;       // 0: no limit
    bool above_least;  // `least` itself is refused
    bool below_most;   // and `most`
    bool required;
    bool *given; // if not NULL, set when the option is given
} option;

typedef struct usage {
    const char *operands; // "MODEL PROMPT"; "DATA..." is one or more
    const char *description;
    const char *example; // a whole command line, or several
    const option *options;
    bool computes;   // it takes --threads and --device
    bool takes_base; // and --base, for a MODEL that is an adapter
} usage;

// All of it lives until the process ends.
typedef struct arguments {
    text_list operands;
    bool json;
    td_context_options context; // from --threads and --device
    const char *base;           // or NULL
} arguments;

// Does not return after --help (status 0) or wrong usage (one line, status 2).
arguments parse_arguments(const usage *u, int argc, const char **argv);

// For wrong usage that the table cannot express: prints one line that points to --help, and exits with 2.
_Noreturn void usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Texts, paths and the environment (words.c).

bool starts_with(const char *text, const char *start);
bool ends_with(const char *text, const char *end);

// `path_format(...).text` lives to the end of its statement.
typedef struct path_text {
    char text[PATH_MAX];
} path_text;

// A path or address. One that does not fit is left empty, which names nothing.
path_text path_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

// A variable of the environment, or NULL if it is unset or empty.
const char *environment(const char *name);

// Whether it is set to 1, true, yes or on.
bool environment_flag(const char *name);

// Models by name (hub.c).

typedef enum model_need {
    NEED_MODEL,     // one that Treadle cannot run is refused before its weights are downloaded
    NEED_FILES,     // the same files, of any family
    NEED_TOKENIZER, // only the tokenizer's
} model_need;

// The path that a MODEL argument stands for. That is the argument itself, unless it is a hub name and no such
// path exists: then it is the folder or GGUF file in the Hugging Face cache, downloaded if need be. Call it
// before catch_stop_signals.
path_text find_model(td_context *c, const char *name, model_need need);

// The same for a MODEL that may be an adapter (models.c). `base` is the --base option, and may be NULL.
typedef struct found_model {
    path_text path, base;
    bool has_base; // whether it is an adapter whose base the library must be told of
} found_model;

found_model find_with_base(td_context *c, const char *name, const char *base);

// Where a TOKENIZER is: an adapter that has none stands for its base.
path_text find_tokenizer(td_context *c, const char *name, const char *base);

// Finds a MODEL so, and loads it to be run.
td_model *load_model(td_context *c, const char *name, const char *base);

// Sampling (sampling.c).

typedef struct sampling_request {
    double repeat_penalty, temperature, top_p, min_p;
    int64_t top_k, seed;
} sampling_request;

// One in which nothing has been given.
sampling_request unset_sampling(void);

// The entries of an option table that fill one in.
// clang-format off
#define SAMPLING_OPTIONS(r) \
    {.help = "Sampling, in this order (defaults: the model's generation_config.json)"}, \
    {"repeat-penalty", "X", "Above 1, makes tokens seen so far less likely", .number = &(r)->repeat_penalty, \
     .above_least = true}, \
    {"temperature", "X", "Lower is more predictable; 0 always takes the likeliest token", \
     .number = &(r)->temperature}, \
    {"top-k", "N", "Keep the N likeliest tokens (0: all)", .integer = &(r)->top_k}, \
    {"top-p", "X", "Keep the fewest tokens whose probabilities add up to X", .number = &(r)->top_p, \
     .most = 1}, \
    {"min-p", "X", "Keep tokens at least X times as likely as the likeliest", .number = &(r)->min_p, \
     .most = 1}, \
    {"seed", "N", "Makes the text repeatable (default: a fresh one)", .integer = &(r)->seed}
// clang-format on

// The model's own settings, under those that were given. Any way of sampling overrides a greedy default.
td_sampling choose_sampling(const td_model *model, const sampling_request *r);

// 32 random bits.
int64_t fresh_seed(void);

// Showing a generation (generation.c).

// For on_token: the text, or with --json a line for each token. They stop when a stop is requested.
bool print_token(int32_t id, const char *text, size_t length, void *user);
bool print_token_line(int32_t id, const char *text, size_t length, void *user);

// New tokens a second.
double generation_rate(const td_generation *g);

// The summary of --json. `read` is how many of the prompt's tokens the model had to read.
void print_generation(const td_generation *g, size_t read, uint64_t seed);

// Ending (status.c).

// Prints what td_device_notice has to tell.
void tell_device_notices(td_context *c);

// Destroys the context and returns the exit status: 1 after printing its error, 130 if it was cancelled or
// a signal asked for a stop, and otherwise 0. Report a failure of your own with td_fail.
int finish(td_context *c);

// From now on SIGINT and SIGTERM end the process at once, with status 130.
void leave_at_stop_signals(void);

// From now on SIGINT, SIGTERM and SIGHUP set a flag instead of ending the process, and cancel `c` unless it
// is NULL. A later call replaces `c`. Ctrl-C again, over a second later, ends the process at once.
void catch_stop_signals(td_context *c);

// Whether such a signal came, or standard output can take no more. main() reports the latter.
bool stop_requested(void);

// If only Ctrl-C has asked for a stop, withdraws that request and returns true.
bool dismiss_interrupt(void);

// Standard output (print.c). Each call flushes, and keeps clear of the progress bar.

// Control characters other than newline and tab are shown as escapes, so file-made text is safe in it.
void print(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Text that a model made: the same on a terminal, and its exact bytes anywhere else.
void print_generated(const char *text, size_t size);

// Text as one line that a terminal only shows: control characters and stray bytes become escapes. Yours to
// free.
char *printable(const char *text);

// The columns that printable text takes.
int text_width(const char *text);

// JSON lines (json_line.c). Start from json_object_new_object(). Each put sets a field, or, with a NULL key,
// appends to an array. Bytes that are not UTF-8 become U+FFFD; a NULL text and a non-finite number, null.
void put_integer(json_object *parent, const char *key, int64_t value);
void put_number(json_object *parent, const char *key, double value);
void put_float(json_object *parent, const char *key, float value); // shorter, and quicker to write
void put_boolean(json_object *parent, const char *key, bool value);
void put_text(json_object *parent, const char *key, const char *text);
void put_bytes(json_object *parent, const char *key, const char *text, size_t size);
void put_shape(json_object *parent, const char *key, td_shape shape);
json_object *put_array(json_object *parent, const char *key);
json_object *put_object(json_object *parent, const char *key);

// The object as one line, with its newline and no NUL, which is yours to free. The object is freed.
char *json_line(json_object *line, size_t *size);

// Prints the object as one line, and frees it.
void print_json(json_object *line);

// Standard error (progress.c).

// One line, which stays above the progress bar. The newline is added.
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Shows work that is `fraction` done, with words such as "step 12/300  loss 2.41". Call it as often as you
// like: a terminal gets a live bar, and anything else a plain line every few seconds and at fraction 1.
void progress_show(double fraction, const char *format, ...) __attribute__((format(printf, 2, 3)));

// The bytes of data that have been read, once a second has passed since `started`.
void progress_of_reading(int64_t bytes, double started);

// Takes the bar away. finish() does too.
void progress_end(void);

// Amounts for people (human.c). `human_bytes(n).text` lives to the end of its statement.
typedef struct human {
    char text[32];
} human;

human human_bytes(double bytes);     // "512 B", "1.25 MB"
human human_count(double count);     // "812", "12.4k", "124M"
human human_seconds(double seconds); // "0.4s", "12s", "3m 05s", "2h 10m"

typedef struct shape_text {
    char text[TD_MAX_RANK * 22 + 3];
} shape_text;

shape_text describe_shape(td_shape shape); // "[2, 3]"

// Seconds on a clock that never steps.
double seconds_now(void);
