#pragma once

// Recurrent layers, with the equations of ir/cell.h. All of it is inlined into a layer's function,
// where the cell is a constant, so the options that a cell lacks cost nothing.

#include "activations.h"
#include "product.h"

/* How the steps of a lone sequence go through the weights. */
typedef enum {
  CF_FORWARDS,
  /* Every other step goes backwards, and so starts with those that are still in the cache. */
  CF_TO_AND_FRO,
  /* The same, and a step reads only half of the recurrent ones. */
  CF_SHARING
} cf_order;

/* The matrices are packed, and a pointer to what the cell lacks is null. */
typedef struct {
  cf_size inputs, units, outputs;
  /* The floats from one gate to the next, and in a whole row of sums. */
  cf_size pitch, width;
  /* The rows whose input products are computed together. */
  cf_size block;
  cf_order order;
  const float *input_weights, *bias, *recurrent_weights;
  /* An LSTM's projection. A GRU has the weights of its candidate, if it resets before them, or
     else the bias that it resets with them. */
  const float *second_weights, *second_bias;
  const float *peepholes, *norm_scales, *norm_bias;
  cf_activation gate, candidate, output;
  /* Negative for none. */
  float clip, cell_clip, projection_clip;
} cf_cell;

/* h and c hold the first state, and are left with the last. `mask` and y may be null. */
typedef struct {
  cf_size steps, batch;
  const float *x;
  cf_size x_step, x_row;
  const bool *mask;
  cf_size mask_step, mask_row;
  float *y;
  cf_size y_step, y_row;
  float *h, *c;
  /* Scratch: `block` rows of sums, and one row of a second product for each row of a step. */
  float *sums, *second;
  /* It lasts from run to run. */
  float *kept;
} cf_sequence;

/* One step of the rows from `first` on. A large batch is taken in several groups. */
typedef struct {
  cf_size t, first, rows;
  /* The step up to which the input products are ready. */
  cf_size ready;
  float *sums, *h;
} cf_step;

CF_INLINE cf_vec cf_clip(cf_vec x, float limit) {
  return limit < 0 ? x : cf_clamp(x, -limit, limit);
}

/* y is the activation of the sums in `a`, which are clipped in place. */
CF_INLINE void cf_activate(const cf_cell *cell, const cf_activation *f, cf_size n, float *a,
                           float *y) {
  if (cell->clip >= 0) CF_MAP(n, a, cf_clip(cf_read(a + j), cell->clip));
  f->function(n, a, y, f->alpha, f->beta);
}

CF_INLINE bool cf_takes(const cf_sequence *s, const cf_step *step, cf_size row) {
  return !s->mask || s->mask[step->t * s->mask_step + (step->first + row) * s->mask_row];
}

/* y = start + x weights for the rows of a step. */
CF_INLINE void cf_recur(const cf_step *step, cf_size depth, cf_size columns, const float *x,
                        cf_size x_row, const float *weights, const float *start, cf_size start_row,
                        float *y, cf_size y_row) {
  const cf_product p = {step->rows, columns, 1,         depth, x,     x_row, 0,
                        weights,    start,   start_row, y,     y_row, NULL};
  if (CF_LANES > 1 && step->rows == 1) {
    cf_multiply_row(&p, step->t % 2 != 0);
  } else {
    cf_multiply_rows(&p);
  }
}

/* The input's share of the gates for as many steps as the block holds, in the fewest products. */
CF_INLINE void cf_hoist(const cf_cell *cell, const cf_sequence *s, cf_step *step) {
  const cf_size steps = cf_min(cell->block / step->rows, s->steps - step->t);
  const float *x = s->x + step->t * s->x_step + step->first * s->x_row;
  const cf_size y_step = step->rows * cell->width;
  const bool is_flat = s->x_step == step->rows * s->x_row;
  const bool by_steps = is_flat || step->rows > steps;
  const cf_size count = is_flat ? 1 : by_steps ? steps : step->rows;
  for (cf_size i = 0; i < count; ++i)
    cf_multiply(steps * step->rows / count, cell->width, 1, cell->inputs,
                x + i * (by_steps ? s->x_step : s->x_row), by_steps ? s->x_row : s->x_step, 0,
                cell->input_weights, cell->bias, s->sums + i * (by_steps ? y_step : cell->width),
                by_steps ? cell->width : y_step, NULL);
  step->sums = s->sums;
  step->ready = step->t + steps;
}

/* Writes the step's output, which is zero where it was skipped, and moves on. */
CF_INLINE void cf_end_step(const cf_cell *cell, const cf_sequence *s, cf_step *step) {
  for (cf_size row = 0; row < step->rows && s->y; ++row) {
    float *y = s->y + step->t * s->y_step + (step->first + row) * s->y_row;
    const float *h = step->h + row * cell->outputs;
    const bool takes = cf_takes(s, step, row);
    CF_MAP(cell->outputs, y, takes ? cf_read(h + j) : cf_splat(0.0f));
  }
  if (++step->t < step->ready) step->sums += step->rows * cell->width;
}

/* Finds the next step that some row takes, if there is one. */
CF_INLINE bool cf_begin_step(const cf_cell *cell, const cf_sequence *s, cf_step *step) {
  for (; step->first < s->batch; step->first += cell->block, step->t = step->ready = 0) {
    step->rows = s->batch <= cell->block ? s->batch : cf_min(cell->block, s->batch - step->first);
    step->h = s->h + step->first * cell->outputs;
    for (; step->t < s->steps; cf_end_step(cell, s, step)) {
      bool is_taken = false;
      for (cf_size row = 0; row < step->rows && !is_taken; ++row) is_taken = cf_takes(s, step, row);
      if (!is_taken) continue;
      if (step->t >= step->ready) cf_hoist(cell, s, step);
      return true;
    }
  }
  return false;
}

CF_INLINE void cf_rnn(const cf_cell *cell, const cf_sequence *s) {
  const cf_size n = cell->units;
  const cf_size width = cell->width;
  for (cf_step step = {0, 0, 0, 0, NULL, NULL}; cf_begin_step(cell, s, &step);
       cf_end_step(cell, s, &step)) {
    cf_recur(&step, n, width, step.h, n, cell->recurrent_weights, step.sums, width, step.sums,
             width);
    for (cf_size row = 0; row < step.rows; ++row)
      if (cf_takes(s, &step, row))
        cf_activate(cell, &cell->gate, n, step.sums + row * width, step.h + row * n);
  }
}

/* The gates are in the order update, reset, candidate. `a` has the input's share of them, and `b`
   the state's. This leaves the first two, activated, in `a`. */
CF_INLINE void cf_gru_gates(const cf_cell *cell, float *a, const float *b, const float *h) {
  const cf_size n = cell->units;
  float *reset = a + cell->pitch;
  CF_MAP(2 * cell->pitch, a, cf_read(a + j) + cf_read(b + j));
  cf_activate(cell, &cell->gate, 2 * cell->pitch, a, a);
  if (cell->second_weights) CF_MAP(n, reset, cf_read(reset + j) * cf_read(h + j));
}

CF_INLINE void cf_gru_update(const cf_cell *cell, float *a, const float *b, float *h) {
  const cf_size n = cell->units;
  const cf_size pitch = cell->pitch;
  float *candidate = a + 2 * pitch;
  CF_MAP(n, candidate,
         cell->second_weights
             ? cf_read(candidate + j) + cf_read(b + j)
             : cf_fma(cf_read(a + pitch + j), cf_read(b + 2 * pitch + j), cf_read(candidate + j)));
  cf_activate(cell, &cell->candidate, n, candidate, candidate);
  CF_MAP(n, h,
         cf_fma(1.0f - cf_read(a + j), cf_read(candidate + j), cf_read(a + j) * cf_read(h + j)));
}

CF_INLINE void cf_gru(const cf_cell *cell, const cf_sequence *s) {
  const cf_size n = cell->units;
  const cf_size width = cell->width;
  for (cf_step step = {0, 0, 0, 0, NULL, NULL}; cf_begin_step(cell, s, &step);
       cf_end_step(cell, s, &step)) {
    cf_recur(&step, n, cf_whole_panels((cell->second_weights ? 2 : 3) * cell->pitch), step.h, n,
             cell->recurrent_weights, cell->second_bias, 0, s->second, width);
    for (cf_size row = 0; row < step.rows; ++row)
      cf_gru_gates(cell, step.sums + row * width, s->second + row * width, step.h + row * n);
    if (cell->second_weights)
      cf_recur(&step, n, cf_whole_panels(n), step.sums + cell->pitch, width, cell->second_weights,
               NULL, 0, s->second, width);
    for (cf_size row = 0; row < step.rows; ++row)
      if (cf_takes(s, &step, row))
        cf_gru_update(cell, step.sums + row * width, s->second + row * width, step.h + row * n);
  }
}

/* To mean 0 and variance 1, and then scaled and shifted. */
CF_OUTLINE void cf_normalize(cf_size n, float *a, const float *scales, const float *bias) {
  cf_vec sum = cf_splat(0.0f);
  for (cf_size j = 0; j < n; j += CF_LANES)
    sum += cf_filled_up(cf_read(a + j), cf_lanes_at(j, n), 0);
  const float mean = cf_sum_of_lanes(sum) / (float)n;
  sum = cf_splat(0.0f);
  for (cf_size j = 0; j < n; j += CF_LANES) {
    const cf_vec centred = cf_filled_up(cf_read(a + j) - mean, cf_lanes_at(j, n), 0);
    sum = cf_fma(centred, centred, sum);
  }
  const float scale = 1 / sqrtf(cf_sum_of_lanes(sum) / (float)n + 1e-8f);
  CF_MAP(n, a, cf_fma((cf_read(a + j) - mean) * scale, cf_read(scales + j), cf_read(bias + j)));
}

/* Gives the sums of one gate their peephole and their normalisation. */
CF_INLINE void cf_complete_gate(const cf_cell *cell, cf_size gate, float *a, const float *c) {
  const cf_size n = cell->units;
  const cf_size first = gate * n;
  float *sums = a + gate * cell->pitch;
  if (cell->peepholes && gate < 3)
    CF_MAP(n, sums,
           cf_fma(cf_read(cell->peepholes + first + j), cf_read(c + j), cf_read(sums + j)));
  if (cell->norm_scales) cf_normalize(n, sums, cell->norm_scales + first, cell->norm_bias + first);
}

/* The gates are in the order input, output, forget, candidate. With peepholes the output gate waits
   for the new c. */
CF_INLINE void cf_lstm_update(const cf_cell *cell, float *a, float *c, float *h) {
  const cf_size n = cell->units;
  const cf_size pitch = cell->pitch;
  float *output = a + pitch, *forget = a + 2 * pitch, *candidate = a + 3 * pitch;
  cf_complete_gate(cell, 0, a, c);
  cf_complete_gate(cell, 2, a, c);
  cf_complete_gate(cell, 3, a, c);
  cf_activate(cell, &cell->candidate, n, candidate, candidate);
  if (cell->peepholes) {
    cf_activate(cell, &cell->gate, n, a, a);
    cf_activate(cell, &cell->gate, n, forget, forget);
  } else {
    cf_complete_gate(cell, 1, a, c);
    cf_activate(cell, &cell->gate, 3 * pitch, a, a);
  }
  CF_MAP(
      n, c,
      cf_clip(cf_fma(cf_read(a + j), cf_read(candidate + j), cf_read(forget + j) * cf_read(c + j)),
              cell->cell_clip));
  if (cell->peepholes) {
    cf_complete_gate(cell, 1, a, c);
    cf_activate(cell, &cell->gate, n, output, output);
  }
  cell->output.function(n, c, candidate, cell->output.alpha, cell->output.beta);
  CF_MAP(n, h, cf_read(output + j) * cf_read(candidate + j));
}

/* `second_weights` project the output, which then passes through the input gate's place. */
CF_INLINE void cf_lstm(const cf_cell *cell, const cf_sequence *s) {
  const cf_size n = cell->units;
  const cf_size outputs = cell->outputs;
  const cf_size width = cell->width;
  const cf_size projected = cf_whole_panels(outputs);
  for (cf_step step = {0, 0, 0, 0, NULL, NULL}; cf_begin_step(cell, s, &step);
       cf_end_step(cell, s, &step)) {
    cf_recur(&step, outputs, width, step.h, outputs, cell->recurrent_weights, step.sums, width,
             step.sums, width);
    for (cf_size row = 0; row < step.rows; ++row) {
      float *a = step.sums + row * width;
      if (cf_takes(s, &step, row))
        cf_lstm_update(cell, a, s->c + (step.first + row) * n,
                       cell->second_weights ? a : step.h + row * n);
    }
    if (!cell->second_weights) continue;
    cf_recur(&step, n, projected, step.sums, width, cell->second_weights, cell->second_bias, 0,
             s->second, projected);
    for (cf_size row = 0; row < step.rows; ++row)
      if (cf_takes(s, &step, row))
        CF_MAP(outputs, step.h + row * outputs,
               cf_clip(cf_read(s->second + row * projected + j), cell->projection_clip));
  }
}
