// Trains a perceptron to name the garment in a 28 x 28 picture, and scores it on the last fifth of the
// pictures.
//
// The data is Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research, under the MIT
// licence. Debian's dataset-fashion-mnist package has it:
//
//     data=/usr/share/datasets/fashion-mnist
//     classifier <(zcat $data/t10k-images-idx3-ubyte.gz) <(zcat $data/t10k-labels-idx1-ubyte.gz)
#include <stdio.h>

#include <treadle/treadle.h>

enum { PIXELS = 28 * 28, CLASSES = 10 };

// An IDX file of bytes: 0 0 8, the rank, each size in four big-endian bytes, and then the values.
static td_tensor *read_idx(td_context *c, const char *path) {
    FILE *file = fopen(path, "rb");
    unsigned char word[4];
    bool whole = file && fread(word, 4, 1, file) == 1 && word[2] == 8 && word[3] <= TD_MAX_RANK;
    td_shape shape = {whole ? word[3] : 0};
    for (int axis = 0; whole && axis < shape.rank; axis++) {
        whole = fread(word, 4, 1, file) == 1;
        shape.sizes[axis] = (int64_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
    }
    td_tensor *x = td_empty(c, TD_U8, shape);
    if (!whole || !x || fread(td_data(c, x), 1, (size_t)td_count(x), file) != (size_t)td_count(x))
        td_fail(c, TD_ERROR_FILE, "%s: it cannot be read as an IDX file of bytes", path);
    if (file) fclose(file);
    return x;
}

static bool report(const td_step *step, void *user) {
    (void)user;
    if (step->number % 100 == 0) printf("step %d: loss %.3f\n", (int)step->number, step->smoothed_loss);
    return true;
}

static double accuracy(td_context *c, const td_layer *net, td_tensor *x, td_tensor *labels) {
    td_tensor *guesses = td_argmax(c, td_forward(c, net, x, NULL), (td_reduce_options){.axes = TD_AXES(1)});
    return td_item(c, td_mean(c, td_equal(c, guesses, labels), (td_reduce_options){0}));
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("Usage: classifier IMAGES LABELS\n", stderr);
        return 2;
    }
    td_context *c = td_context_create((td_context_options){0});
    td_tensor *pictures = td_reshape(c, read_idx(c, argv[1]), TD_SHAPE(-1, PIXELS));
    td_tensor *x = td_divide(c, pictures, td_scalar(c, 255)), *labels = read_idx(c, argv[2]);
    td_selector seen = TD_RANGE(0, td_size(x, 0) * 4 / 5), unseen = TD_RANGE(seen.stop, TD_END);

    td_layer *net = td_network(c, (td_network_options){.seed = 1});
    td_linear_layer(c, net, "hidden", (td_linear_layer_options){.inputs = PIXELS, .outputs = 128});
    td_activation_layer(c, net, NULL, TD_RELU);
    td_dropout_layer(c, net, NULL, 0.1);
    td_linear_layer(c, net, "output", (td_linear_layer_options){.inputs = 128, .outputs = CLASSES});

    td_train_options options = {.trainer.batch = 64, .schedule.rate = 0.003, .epochs = 5, .on_step = report};
    td_fit(c, (td_objective){.layer = net, .loss = td_cross_entropy}, td_slice(c, x, seen),
           td_slice(c, labels, seen), options);
    double score = accuracy(c, net, td_slice(c, x, unseen), td_slice(c, labels, unseen));

    bool failed = td_error(c) != TD_OK;
    if (failed)
        fprintf(stderr, "%s\n", td_error_message(c));
    else
        printf("accuracy on unseen pictures: %.3f\n", score);
    td_network_destroy(c, net);
    td_context_destroy(c);
    return failed;
}
