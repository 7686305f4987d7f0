// A program of someone else's, in the subset that C and C++ share. It prints a gradient.
#include <stdio.h>

#include <treadle/treadle.h>

// The library has a function of this name too. Neither may replace or clash with the other.
int isa_choose(void);
int isa_choose(void) {
    return 0;
}

int main(void) {
    static td_context_options defaults;
    const float values[] = {1, 2, 3, 4};
    float gradient[4] = {0};

    td_context *c = td_context_create(defaults);
    td_tensor *x = td_track(c, td_from_array(c, TD_F32, TD_SHAPE(2, 2), values));
    td_backward(c, td_matmul(c, x, x), td_ones(c, TD_F32, TD_SHAPE(2, 2)));
    td_read(c, td_grad(x), TD_F32, gradient, 4);
    printf("%g %g %g %g%s\n", gradient[0], gradient[1], gradient[2], gradient[3], td_error_message(c));
    td_context_destroy(c);
    return isa_choose();
}
