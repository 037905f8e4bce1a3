#pragma once

// An LSTM, or a GRU that resets after its product, on a batch of one. A step then takes as long as
// its weights need to arrive, and as its activations wait for each other. These kernels finish 16
// units at a time, so that they wait for both at once.

#include "cells.h"

/* A slice is 16 units: one panel of each gate. */
enum { CF_SLICE_VECTORS = 4 * CF_PANEL_VECTORS };

/* A step's way through the slices. */
typedef struct {
  const cf_cell *cell;
  int gates;
  bool backwards;
  float *h, *next_h;
  /* The sums that the last step left for this one. See cf_share_weights(). */
  float *ahead;
} cf_walk;

#define CF_EACH_OF_SLICE CF_UNROLL for (int v = 0; v < walk->gates * CF_PANEL_VECTORS; ++v)

/* Where a slice's vector v lies in a row of sums, or in a packed matrix of that depth. */
CF_INLINE cf_size cf_place(const cf_walk *walk, cf_size unit, int v, cf_size depth) {
  return unit * depth + cf_offset(v, walk->cell->pitch * depth);
}

/* A row that is null has zeros. */
CF_INLINE void cf_read_slice(const cf_walk *walk, cf_size unit, const float *row, cf_vec *sums) {
  CF_EACH_OF_SLICE sums[v] = row ? cf_read(row + cf_place(walk, unit, v, 1)) : cf_splat(0.0f);
}

/* The terms x[k] * weights[k] of a product, for `count` values of k from `first` on. */
typedef struct {
  const float *weights;
  cf_size depth, first, count, step;
} cf_terms;

/* One row of a product. Its k is `offset` further on. */
typedef struct {
  const float *x;
  cf_vec *sums;
  cf_size offset;
} cf_row;

/* Eight vectors of sums are in registers at a time. */
CF_INLINE void cf_add_terms(const cf_walk *walk, cf_size unit, cf_terms terms, int count,
                            const cf_row *rows) {
  CF_UNROLL
  for (int first = 0; first < walk->gates * CF_PANEL_VECTORS; first += 8 / count) {
    const float *w = terms.weights + terms.first * CF_PANEL;
    CF_UNROLL_SOME
    for (cf_size done = 0; done < terms.count; ++done) {
      const cf_size k = done * terms.step;
      CF_EACH_OF_SLICE {
        if (v < first || v >= first + 8 / count) continue;
        const float *at = w + cf_place(walk, unit, v, terms.depth) + k * CF_PANEL;
        CF_EACH rows[i].sums[v] = cf_fma(cf_splat(rows[i].x[terms.first + k + rows[i].offset]),
                                         cf_read(at + rows[i].offset * CF_PANEL), rows[i].sums[v]);
      }
    }
  }
}

/* sums += x weights. Four sums would wait for their own last additions, so the odd terms then have
   their own. */
CF_INLINE void cf_add_product(const cf_walk *walk, cf_size unit, const float *x, cf_size depth,
                              const float *weights, cf_vec *sums) {
  const cf_size pairs = CF_PANEL_VECTORS == 1 && depth >= CF_PANEL ? depth / 2 : 0;
  cf_vec odd[CF_SLICE_VECTORS];
  const cf_row rows[] = {{x, sums, 0}, {x, odd, 1}};
  if (pairs > 0) {
    const cf_terms paired = {weights, depth, 0, pairs, 2};
    cf_read_slice(walk, unit, NULL, odd);
    cf_add_terms(walk, unit, paired, 2, rows);
    CF_EACH_OF_SLICE sums[v] += odd[v];
  }
  const cf_terms rest = {weights, depth, 2 * pairs, depth - 2 * pairs, 1};
  cf_add_terms(walk, unit, rest, 1, rows);
}

/* Gives a slice the product of h with the recurrent weights, but reads only half of them. The units
   that the walk has passed have their next h already, so their weights serve the next step too.
   That one goes the other way, has those units ahead of it, and finds their share ready. The sums
   have the same bits in both directions. */
CF_INLINE void cf_share_weights(const cf_walk *walk, cf_size unit, cf_vec *sums) {
  const cf_size n = walk->cell->units;
  const float *weights = walk->cell->recurrent_weights;
  const cf_size own_units = n % CF_PANEL == 0 ? (cf_size)CF_PANEL : cf_min(CF_PANEL, n - unit);
  const cf_terms own = {weights, n, unit, own_units, 1};
  const cf_terms before = {weights, n, 0, unit, 1};
  const cf_terms behind = {weights, n, n - 1, n - unit - own_units, -1};
  cf_vec passed[CF_SLICE_VECTORS], next[CF_SLICE_VECTORS];
  const cf_row rows[] = {{walk->h, sums, 0}, {walk->h, passed, 0}, {walk->next_h, next, 0}};
  cf_read_slice(walk, unit, NULL, passed);
  cf_read_slice(walk, unit, NULL, next);
  if (walk->backwards) {
    cf_add_terms(walk, unit, behind, 2, rows + 1);
  } else {
    cf_add_terms(walk, unit, before, 2, rows + 1);
  }
  cf_add_terms(walk, unit, own, 1, rows);
  CF_EACH_OF_SLICE sums[v] += passed[v] + cf_read(walk->ahead + cf_place(walk, unit, v, 1));
  CF_EACH_OF_SLICE cf_store(walk->ahead + cf_place(walk, unit, v, 1), 1, CF_LANES, next[v]);
}

/* Leaves what a step before this one would have left, had it ended in this h. */
CF_INLINE void cf_begin_sharing(cf_walk walk) {
  walk.backwards = !walk.backwards;
  walk.next_h = walk.h;
  for (cf_size unit = 0; unit < walk.cell->pitch; unit += CF_PANEL) {
    cf_vec unused[CF_SLICE_VECTORS];
    cf_read_slice(&walk, unit, NULL, unused);
    cf_share_weights(&walk, unit, unused);
  }
}

/* The usual two activations stay in registers. */
CF_INLINE void cf_activate_each(const cf_activation *f, float clip, int count, cf_vec *x) {
  CF_EACH x[i] = cf_clip(x[i], clip);
  if (f->function == cf_sigmoid_row) {
    cf_sigmoid_of_each(count, x);
  } else if (f->function == cf_tanh_row) {
    cf_tanh_of_each(count, x);
  } else {
    float row[4 * CF_LANES];
    CF_EACH cf_store(row + (cf_size)i * CF_LANES, 1, CF_LANES, x[i]);
    f->function((cf_size)count * CF_LANES, row, row, f->alpha, f->beta);
    CF_EACH x[i] = cf_read(row + (cf_size)i * CF_LANES);
  }
}

/* `a` has the input's share of the gates, and `b` the state's. */
CF_INLINE void cf_finish_slice(const cf_walk *walk, cf_size unit, const cf_vec *a, const cf_vec *b,
                               float *c) {
  const cf_cell *cell = walk->cell;
  CF_UNROLL
  for (int v = 0; v < CF_PANEL_VECTORS; ++v, unit += CF_LANES) {
    const int last = (walk->gates - 1) * CF_PANEL_VECTORS + v;
    cf_vec gate[3], h;
    CF_UNROLL
    for (int g = 0; g < 3; ++g) gate[g] = a[g * CF_PANEL_VECTORS + v] + b[g * CF_PANEL_VECTORS + v];
    if (walk->gates == 4) {
      h = a[last] + b[last];
      cf_activate_each(&cell->candidate, cell->clip, 1, &h);
      cf_activate_each(&cell->gate, cell->clip, 3, gate);
      h = cf_clip(cf_fma(gate[0], h, gate[2] * cf_read(c + unit)), cell->cell_clip);
      cf_store(c + unit, 1, CF_LANES, h);
      cf_activate_each(&cell->output, -1.0f, 1, &h);
      h *= gate[1];
    } else {
      cf_activate_each(&cell->gate, cell->clip, 2, gate);
      h = cf_fma(gate[1], b[last], a[last]);
      cf_activate_each(&cell->candidate, cell->clip, 1, &h);
      h = cf_fma(1.0f - gate[0], h, gate[0] * cf_read(walk->h + unit));
    }
    cf_store(walk->next_h + unit, 1, CF_LANES, h);
  }
}

/* `start` has the input's share of the gates, or only the bias if the step takes x itself. */
CF_INLINE void cf_lone_step(cf_walk *walk, const float *start, bool takes_x, const float *x,
                            float *c) {
  const cf_cell *cell = walk->cell;
  for (cf_size done = 0; done < cell->pitch; done += CF_PANEL) {
    const cf_size unit = walk->backwards ? cell->pitch - CF_PANEL - done : done;
    cf_vec a[CF_SLICE_VECTORS], b[CF_SLICE_VECTORS];
    cf_read_slice(walk, unit, start, a);
    if (takes_x) cf_add_product(walk, unit, x, cell->inputs, cell->input_weights, a);
    cf_read_slice(walk, unit, cell->second_bias, b);
    if (cell->order == CF_SHARING) {
      cf_share_weights(walk, unit, b);
    } else {
      cf_add_product(walk, unit, walk->h, cell->units, cell->recurrent_weights, b);
    }
    cf_finish_slice(walk, unit, a, b, c);
  }
  float *spent = walk->h;
  walk->h = walk->next_h;
  walk->next_h = spent;
  walk->backwards = cell->order != CF_FORWARDS && !walk->backwards;
}

CF_INLINE void cf_lone_steps(cf_walk *walk, const cf_sequence *s) {
  const cf_cell *cell = walk->cell;
  /* A few inputs take no time, as their products fill the waits. */
  const bool hoists = s->steps > 1 && cell->inputs > 4;
  for (cf_size t = 0, first = 0, ready = 0; t < s->steps; ++t) {
    const float *x = s->x + t * s->x_step;
    const bool takes = !s->mask || s->mask[t * s->mask_step];
    if (takes && hoists && t >= ready) {
      first = t;
      ready = cf_min(t + cell->block, s->steps);
      cf_multiply(ready - t, cell->width, 1, cell->inputs, x, s->x_step, 0, cell->input_weights,
                  cell->bias, s->sums, cell->width, NULL);
    }
    if (takes)
      cf_lone_step(walk, hoists ? s->sums + (t - first) * cell->width : cell->bias, !hoists, x,
                   s->c);
    if (s->y)
      CF_MAP(cell->units, s->y + t * s->y_step, takes ? cf_read(walk->h + j) : cf_splat(0.0f));
  }
}

/* `s->kept` lets a run go on where the last one ended, and changes no result. It has a panel with
   the direction, which is 0 at first. For CF_SHARING the last h and the sums for the next step
   follow. */
CF_INLINE void cf_lone(const cf_cell *cell, const cf_sequence *s) {
  const cf_size pitch = cell->pitch;
  cf_walk walk = {cell, (int)(cell->width / pitch), false, s->h, s->second, NULL};
  if (cell->order != CF_FORWARDS) walk.backwards = s->kept[0] < 0;
  if (cell->order == CF_SHARING) {
    walk.ahead = s->kept + CF_PANEL + pitch;
    if (s->kept[0] == 0 ||
        memcmp(s->kept + CF_PANEL, s->h, (size_t)cell->units * sizeof(float)) != 0)
      cf_begin_sharing(walk);
  }
  cf_lone_steps(&walk, s);
  if (walk.h != s->h) CF_MAP(pitch, s->h, cf_read(walk.h + j));
  if (cell->order == CF_SHARING) CF_MAP(pitch, s->kept + CF_PANEL, cf_read(walk.h + j));
  if (cell->order != CF_FORWARDS) s->kept[0] = walk.backwards ? -1.0f : 1.0f;
}
