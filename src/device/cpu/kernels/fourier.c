// Short Fourier transforms, one signal in each lane. Stockham's passes go back and forth between two buffers,
// and leave the frequencies in order.
#include <math.h>

#include "device/cpu/kernels/moves.h"
#include "device/cpu/vector/pairs.h"

typedef struct sample {
    vec real, imaginary;
} sample;

typedef struct root {
    float real, imaginary;
} root;

INLINE sample plus(sample a, sample b) {
    return (sample){a.real + b.real, a.imaginary + b.imaginary};
}

INLINE sample minus(sample a, sample b) {
    return (sample){a.real - b.real, a.imaginary - b.imaginary};
}

INLINE sample times(sample a, sample b) {
    return (sample){vec_fma(a.real, b.real, -a.imaginary * b.imaginary),
                    vec_fma(a.real, b.imaginary, a.imaginary * b.real)};
}

INLINE sample times_i(sample a) {
    return (sample){-a.imaginary, a.real};
}

INLINE sample add_scaled(sample sum, sample a, float factor) {
    return (sample){vec_fma(a.real, vec_splat(factor), sum.real),
                    vec_fma(a.imaginary, vec_splat(factor), sum.imaginary)};
}

INLINE sample turned(sample a, root w) {
    return times(a, (sample){vec_splat(w.real), vec_splat(w.imaginary)});
}

// Powers of a root are formed one from another, in f64, which errs far less than rounding them to f32 does.
typedef struct precise_root {
    double real, imaginary;
} precise_root;

static precise_root root_at(const fourier_options *o, int64_t steps, int64_t period) {
    double angle = 2 * M_PI * (double)(o->sign * steps) / (double)period;
    return (precise_root){cos(angle), sin(angle)};
}

INLINE precise_root product_of(precise_root a, precise_root b) {
    return (precise_root){a.real * b.real - a.imaginary * b.imaginary,
                          a.real * b.imaginary + a.imaginary * b.real};
}

static void fill_roots(root *roots, const fourier_options *o) {
    precise_root step = root_at(o, 1, o->length), w = {1, 0};
    for (int64_t k = 0; k < o->length; k++, w = product_of(w, step))
        roots[k] = (root){(float)w.real, (float)w.imaginary};
}

// One transform of `radix` samples, x[0], x[apart], ..., to y[0], y[done], ..., with result k then turned by
// roots[k * turn]. `apart` is the whole length over the radix.
typedef struct butterfly {
    const root *roots;
    int64_t apart, done, turn;
    bool backward;
} butterfly;

INLINE void butterfly_of_two(sample *y, const sample *x, butterfly b) {
    y[0] = plus(x[0], x[b.apart]);
    y[b.done] = turned(minus(x[0], x[b.apart]), b.roots[b.turn]);
}

INLINE void butterfly_of_four(sample *y, const sample *x, butterfly b) {
    sample second = x[(b.backward ? 3 : 1) * b.apart], fourth = x[(b.backward ? 1 : 3) * b.apart];
    sample even = plus(x[0], x[2 * b.apart]), odd = plus(second, fourth);
    sample across = minus(x[0], x[2 * b.apart]), upright = times_i(minus(second, fourth));
    y[0] = plus(even, odd);
    y[b.done] = turned(minus(across, upright), b.roots[b.turn]);
    y[2 * b.done] = turned(minus(even, odd), b.roots[2 * b.turn]);
    y[3 * b.done] = turned(plus(across, upright), b.roots[3 * b.turn]);
}

// Samples j and radix - j meet the same cosines and opposite sines, and so do those two results.
INLINE void odd_butterfly(sample *y, const sample *x, butterfly b, int radix) {
    sample sums[LARGEST_RADIX / 2], differences[LARGEST_RADIX / 2], first = x[0], total = first;
    for (int j = 1; j <= radix / 2; j++) {
        sums[j] = plus(x[j * b.apart], x[(radix - j) * b.apart]);
        differences[j] = minus(x[j * b.apart], x[(radix - j) * b.apart]);
        total = plus(total, sums[j]);
    }
    y[0] = total;
    for (int k = 1; k <= radix / 2; k++) {
        sample cosines = first, sines = {{0}, {0}};
        for (int j = 1, steps = k; j <= radix / 2; j++, steps += steps + k < radix ? k : k - radix) {
            cosines = add_scaled(cosines, sums[j], b.roots[steps * b.apart].real);
            sines = add_scaled(sines, differences[j], b.roots[steps * b.apart].imaginary);
        }
        y[k * b.done] = turned(plus(cosines, times_i(sines)), b.roots[k * b.turn]);
        y[(radix - k) * b.done] = turned(minus(cosines, times_i(sines)), b.roots[(radix - k) * b.turn]);
    }
}

// `done` is the product of the earlier passes' radices.
INLINE void run_pass(sample *restrict y, const sample *restrict x, butterfly b, int radix) {
    for (b.turn = 0; b.turn < b.apart; b.turn += b.done)
        for (int64_t i = 0; i < b.done; i++) {
            sample *to = y + radix * b.turn + i;
            if (radix == 2)
                butterfly_of_two(to, x + b.turn + i, b);
            else if (radix == 4)
                butterfly_of_four(to, x + b.turn + i, b);
            else
                odd_butterfly(to, x + b.turn + i, b, radix);
        }
}

// Returns whichever of the two buffers has the result.
static sample *transform(sample *x, sample *spare, const root *roots, const fourier_options *o) {
    for (int64_t done = 1; done < o->length;) {
        int radix = o->length / done % 4 ? 2 : 4;
        while (o->length / done % radix)
            radix++;
        butterfly b = {roots, o->length / radix, done, 0, o->sign > 0};
        switch (radix) { // a constant makes the commonest quicker
        case 2: run_pass(spare, x, b, 2); break;
        case 3: run_pass(spare, x, b, 3); break;
        case 4: run_pass(spare, x, b, 4); break;
        case 5: run_pass(spare, x, b, 5); break;
        case 7: run_pass(spare, x, b, 7); break;
        default: run_pass(spare, x, b, radix);
        }
        sample *read = x;
        x = spare, spare = read, done *= radix;
    }
    return x;
}

// Scales `count` frequencies of the signals from `first`, and turns them if there is a period.
static void finish(sample *y, int64_t count, int64_t first, const fourier_options *o) {
    for (int64_t k = 0; o->scale != 1 && k < count; k++)
        y[k] = (sample){y[k].real * (float)o->scale, y[k].imaginary * (float)o->scale};
    if (!o->period) return;
    double lanes[2][LANES];
    precise_root next = root_at(o, 1, o->period), w = root_at(o, first, o->period);
    for (int lane = 0; lane < LANES; lane++, w = product_of(w, next))
        lanes[0][lane] = w.real, lanes[1][lane] = w.imaginary;
    dvec steps[2][2], turns[2][2]; // by part, and by half of the lanes
    memcpy(steps, lanes, sizeof steps);
    memcpy(turns, lanes, sizeof turns);
    for (int64_t k = 1; k < count; k++) {
        y[k] = times(y[k], (sample){vec_from_halves(turns[0][0], turns[0][1]),
                                    vec_from_halves(turns[1][0], turns[1][1])});
        UNROLLED for (int half = 0; half < 2; half++) {
            dvec real = turns[0][half], imaginary = turns[1][half];
            turns[0][half] = dvec_fma(real, steps[0][half], -imaginary * steps[1][half]);
            turns[1][half] = dvec_fma(real, steps[1][half], imaginary * steps[0][half]);
        }
    }
}

// Up to LANES signals of an operand. Their real parts are the matrix [samples, signals].
typedef struct strip {
    matrix reals;
    int64_t samples, signals, parts, part_stride;
} strip;

static strip strip_of(const operand *o, int64_t outer, int64_t first) {
    const int64_t *sizes = o->layout->sizes, *strides = o->layout->strides;
    int axis = o->layout->rank - 3;
    float *data = (float *)operand_data(o) + first * strides[axis];
    for (int before = axis - 1; before >= 0; outer /= sizes[before--])
        data += outer % sizes[before] * strides[before];
    return (strip){{data, strides[axis + 1], strides[axis], TD_F32},
                   sizes[axis + 1],
                   smaller(sizes[axis] - first, LANES),
                   sizes[axis + 2],
                   strides[axis + 2]};
}

// Copies a strip to the buffer, or back if `stores`.
static void move_strip(sample *buffer, strip s, bool stores) {
    bool paired = s.parts == 2 && s.part_stride == 1;
    if (paired && s.reals.column_stride == 2 && s.signals == LANES) {
        for (int64_t i = 0; i < s.samples; i++) {
            float *pairs = matrix_at(s.reals, i, 0).data;
            __builtin_prefetch(pairs + 2 * LANES), __builtin_prefetch(pairs + 3 * LANES); // the next strip's
            if (stores)
                vec_store_pairs(pairs, buffer[i].real, buffer[i].imaginary);
            else
                buffer[i] = (sample){vec_load_alternate(pairs), vec_load_alternate(pairs + 1)};
        }
        return;
    }
    int64_t pitch = 2 * LANES;
    if (paired && s.reals.row_stride == 2) s.reals.row_stride = s.parts = 1, s.samples *= 2, pitch = LANES;
    for (int64_t part = 0; part < s.parts; part++) {
        matrix inside = float_rows((float *)buffer + part * LANES, pitch), outside = s.reals;
        outside.data = (float *)outside.data + part * s.part_stride;
        move_block(stores ? &outside : &inside, stores ? &inside : &outside, s.samples, s.signals);
    }
}

// Fills `count` samples, with zeros where the strip has nothing.
static void load_strip(sample *buffer, strip s, int64_t count) {
    if (s.parts == 1 && s.reals.column_stride == 1) {
        for (int64_t i = 0; i < s.samples; i++) {
            const float *reals = (const float *)s.reals.data + i * s.reals.row_stride;
            __builtin_prefetch(reals + 2 * LANES);
            buffer[i] = (sample){vec_load_up_to(reals, s.signals), {0}};
        }
        memset(buffer + s.samples, 0, (size_t)(count - s.samples) * sizeof *buffer);
        return;
    }
    int64_t whole = s.parts == 2 && s.signals == LANES ? s.samples : 0;
    memset(buffer + whole, 0, (size_t)(count - whole) * sizeof *buffer);
    move_strip(buffer, s, false);
}

static void fourier_run(worker *w, const launch *l) {
    const fourier_options *o = l->options;
    const layout *out = l->outputs[0].layout;
    const int64_t *sizes = out->sizes + out->rank - 3, strips = divide_up(sizes[0], LANES);
    sample *x = (sample *)w->own, *spare = x + o->length + 1;
    root *roots = (root *)(spare + o->length);
    fill_roots(roots, o);
    int64_t tasks = layout_count(out) / (sizes[0] * sizes[1] * sizes[2]) * strips;
    for (int64_t task; (task = team_next(w->team, tasks)) >= 0;) {
        int64_t outer = task / strips, first = task % strips * LANES;
        strip in = strip_of(l->inputs, outer, first);
        load_strip(x, in, o->length);
        if (l->inputs[1].layout) {
            load_strip(spare, strip_of(&l->inputs[1], outer, first), in.samples);
            for (int64_t i = 0; i < in.samples; i++)
                x[i] = times(x[i], spare[i]);
        }
        sample *y = transform(x, spare, roots, o);
        finish(y, sizes[1], first, o);
        move_strip(y, strip_of(l->outputs, outer, first), true);
    }
}

static kernel_needs fourier_needs(const cpu *machine, const launch *l) {
    (void)machine;
    const layout *out = l->outputs[0].layout;
    int64_t length = ((const fourier_options *)l->options)->length;
    int64_t signals = layout_count(out) / (out->sizes[out->rank - 2] * out->sizes[out->rank - 1]);
    return (kernel_needs){0, (length + 1) * (int64_t)(2 * sizeof(sample) + sizeof(root)),
                          5 * (double)(signals * length) * log2((double)length), launch_bytes(l)};
}

const cpu_kernel ISA(fourier_kernel) = {fourier_needs, fourier_run};
