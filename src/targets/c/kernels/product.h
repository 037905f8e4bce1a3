#pragma once

// Matrix products.

#include "vector.h"

/* Weights lie in panels of 16 columns, one row after the other, whatever the width of a vector. */
enum { CF_PANEL = 16, CF_PANEL_VECTORS = CF_PANEL / CF_LANES };

CF_INLINE cf_size cf_whole_panels(cf_size columns) {
  return (columns + CF_PANEL - 1) / CF_PANEL * CF_PANEL;
}

/* The sums of a tile stay in registers. A tall tile has several rows, and a wide tile one. */
#if CF_LANES == 16
enum { CF_TALL_ROWS = 6, CF_TALL_PANELS = 4, CF_WIDE_PANELS = 4 };
#elif CF_LANES == 8
enum { CF_TALL_ROWS = 6, CF_TALL_PANELS = 1, CF_WIDE_PANELS = 4 };
#elif CF_LANES == 4 && defined(__aarch64__)
enum { CF_TALL_ROWS = 4, CF_TALL_PANELS = 1, CF_WIDE_PANELS = 4 };
#elif CF_LANES == 4
enum { CF_TALL_ROWS = 3, CF_TALL_PANELS = 1, CF_WIDE_PANELS = 2 };
#else
enum { CF_TALL_ROWS = 1, CF_TALL_PANELS = 1, CF_WIDE_PANELS = 1 };
#endif

/* A tile of two rows has eight vectors of sums, or more. */
enum { CF_PAIR_PANELS = CF_LANES == 16 ? 4 : (CF_WIDE_PANELS + 1) / 2 };

/* Element-wise work on a part of a product, while that is still in the cache. */
typedef void cf_finish(float *y, cf_size y_row, cf_size rows, cf_size columns);

/* y = finish(start + x weights). A row of x is `runs` runs of neighbouring numbers, as a window of
   a convolution is. `start` is read up to the end of the last panel. It and `finish` may be null.
 */
typedef struct {
  cf_size rows, columns, runs, run_length;
  const float *x;
  cf_size x_row, x_run;
  const float *weights, *start;
  cf_size start_row;
  float *y;
  cf_size y_row;
  cf_finish *finish;
} cf_product;

CF_OUTLINE void cf_copy_rows(cf_size rows, cf_size columns, const float *x, cf_size x_row, float *y,
                             cf_size y_row) {
  for (cf_size row = 0; row < rows; ++row, x += x_row, y += y_row) {
    for (cf_size i = 0; i < columns; i += CF_LANES) {
      const cf_size lanes = cf_min(CF_LANES, columns - i);
      cf_store(y + i, 1, lanes, cf_load(x + i, 1, lanes));
    }
  }
}

/* Where vector v of a tile lies, if its panels are that far apart. */
CF_INLINE cf_size cf_offset(int v, cf_size apart) {
  return v / CF_PANEL_VECTORS * apart + (cf_size)(v % CF_PANEL_VECTORS) * CF_LANES;
}

/* The sums are those of each row in turn. */
CF_INLINE void cf_store_tile(const cf_vec *sums, int rows, int vectors, float *y, cf_size y_row,
                             cf_size apart) {
  CF_UNROLL
  for (int r = 0; r < rows; ++r) {
    CF_UNROLL
    for (int v = 0; v < vectors; ++v)
      cf_store(y + r * y_row + cf_offset(v, apart), 1, CF_LANES, sums[r * vectors + v]);
  }
}

/* Adds one number of each row of x, times its weights. */
CF_INLINE void cf_add_to_tile(cf_vec *sums, int rows, int vectors, const float *x, cf_size x_row,
                              const float *w, cf_size w_apart) {
  CF_UNROLL
  for (int r = 0; r < rows; ++r) {
    const cf_vec factor = cf_splat(x[r * x_row]);
    CF_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const cf_vec weights = cf_load(w + cf_offset(v, w_apart), 1, CF_LANES);
      sums[r * vectors + v] = cf_fma(factor, weights, sums[r * vectors + v]);
    }
  }
}

/* Its panels start at `column`, and `apart` columns after each other. */
CF_INLINE void cf_sum_tile(const cf_product *p, int rows, int vectors, cf_size row, cf_size column,
                           cf_size apart, cf_vec *sums) {
  const cf_size depth = p->runs * p->run_length;
  const cf_size x_row = p->x_row;
  const float *w = p->weights + column * depth;
  CF_UNROLL
  for (int r = 0; r < rows; ++r) {
    CF_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const cf_size at = (row + r) * p->start_row + column + cf_offset(v, apart);
      sums[r * vectors + v] = p->start ? cf_load(p->start + at, 1, CF_LANES) : cf_splat(0.0f);
    }
  }
  /* A few sums would wait for their own last additions, so the odd terms then have their own. */
  const int split = rows == 1 && vectors <= 4 ? vectors : 0;
  cf_vec odd[4] = {cf_splat(0.0f)};
  for (cf_size run = 0; run < p->runs; ++run) {
    const float *x = p->x + row * x_row + run * p->x_run;
    const float *end = x + p->run_length;
    const float *paired = split ? end - p->run_length % 2 : x;
    CF_UNROLL_SOME
    for (; x != paired; x += 2, w += (cf_size)2 * CF_PANEL) {
      cf_add_to_tile(sums, 1, split, x, 0, w, apart * depth);
      cf_add_to_tile(odd, 1, split, x + 1, 0, w + CF_PANEL, apart * depth);
    }
    CF_UNROLL_SOME
    for (; x != end; ++x, w += CF_PANEL)
      cf_add_to_tile(sums, rows, vectors, x, x_row, w, apart * depth);
  }
  CF_UNROLL
  for (int v = 0; v < split; ++v) sums[v] += odd[v];
}

CF_INLINE void cf_tile(const cf_product *p, int rows, int panels, cf_size row, cf_size panel) {
  const int vectors = panels * CF_PANEL_VECTORS;
  const cf_size column = panel * CF_PANEL;
  cf_vec sums[24];
  cf_sum_tile(p, rows, vectors, row, column, CF_PANEL, sums);
  float *y = p->y + row * p->y_row + column;
  const cf_size width = (cf_size)panels * CF_PANEL;
  const cf_size columns = cf_min(width, p->columns - column);
  if (columns == width) {
    cf_store_tile(sums, rows, vectors, y, p->y_row, CF_PANEL);
  } else {
    float whole[24 * CF_LANES];
    cf_store_tile(sums, rows, vectors, whole, width, CF_PANEL);
    cf_copy_rows(rows, columns, whole, width, y, p->y_row);
  }
  if (p->finish) p->finish(y, p->y_row, rows, columns);
}

/* The rows from `first` up to `end`, in tiles of `panels` and then in narrower ones. */
CF_INLINE void cf_band(const cf_product *p, int rows, int panels, cf_size first, cf_size end) {
  const cf_size count = (p->columns + CF_PANEL - 1) / CF_PANEL;
  cf_size panel = 0;
  for (; panel + panels <= count; panel += panels)
    for (cf_size row = first; row < end; row += rows) cf_tile(p, rows, panels, row, panel);
  for (; panels > 2 && panel + 2 <= count; panel += 2)
    for (cf_size row = first; row < end; row += rows) cf_tile(p, rows, 2, row, panel);
  for (; panels > 1 && panel < count; ++panel)
    for (cf_size row = first; row < end; row += rows) cf_tile(p, rows, 1, row, panel);
}

/* The last row. Each panel of a wide tile follows that of the tile before, since processors fetch
   ahead best in a few long streams. A caller that repeats the product should go backwards every
   other time, and so start with the weights that are still in the cache. */
CF_OUTLINE void cf_multiply_row(const cf_product *p, bool backwards) {
  const int vectors = (int)CF_WIDE_PANELS * CF_PANEL_VECTORS;
  const cf_size row = p->rows - 1;
  const cf_size apart = p->columns / CF_PANEL / CF_WIDE_PANELS * CF_PANEL;
  float *y = p->y + row * p->y_row;
  for (cf_size done = 0; done < apart; done += CF_PANEL) {
    const cf_size column = backwards ? apart - CF_PANEL - done : done;
    cf_vec sums[16];
    cf_sum_tile(p, 1, vectors, row, column, apart, sums);
    cf_store_tile(sums, 1, vectors, y + column, 0, apart);
  }
  if (p->finish && apart > 0) p->finish(y, 0, 1, apart * CF_WIDE_PANELS);
  const cf_size count = cf_whole_panels(p->columns) / CF_PANEL;
  cf_size panel = apart / CF_PANEL * CF_WIDE_PANELS;
  for (; CF_WIDE_PANELS > 2 && panel + 2 <= count; panel += 2) cf_tile(p, 1, 2, row, panel);
  for (; panel < count; ++panel) cf_tile(p, 1, 1, row, panel);
}

CF_OUTLINE void cf_multiply_rows(const cf_product *p) {
  /* A block of x, of about 128 KB, stays in the cache while all the panels pass. */
  const cf_size block =
      cf_max(32768 / (p->runs * p->run_length + 1) / CF_TALL_ROWS, 8) * CF_TALL_ROWS;
  const cf_size tall = p->rows - p->rows % CF_TALL_ROWS;
  const cf_size paired = p->rows - (p->rows - tall) % 2;
  for (cf_size row = 0; row < tall; row += block)
    cf_band(p, CF_TALL_ROWS, CF_TALL_PANELS, row, cf_min(row + block, tall));
  if (CF_LANES == 1) return;
  if (tall < paired) cf_band(p, 2, CF_PAIR_PANELS, tall, paired);
  if (paired < p->rows) cf_multiply_row(p, false);
}

CF_INLINE void cf_multiply(cf_size rows, cf_size columns, cf_size runs, cf_size run_length,
                           const float *x, cf_size x_row, cf_size x_run, const float *weights,
                           const float *bias, float *y, cf_size y_row, cf_finish *finish) {
  const cf_product p = {rows,    columns, runs, run_length, x,     x_row, x_run,
                        weights, bias,    0,    y,          y_row, finish};
  if (CF_LANES > 1 && rows == 1) {
    cf_multiply_row(&p, false);
  } else {
    cf_multiply_rows(&p);
  }
}

/* Lays out in panels a matrix that is only known at run time. */
CF_OUTLINE void cf_pack(cf_size rows, cf_size columns, const float *x, cf_size x_row,
                        cf_size x_column, float *y) {
  for (cf_size first = 0; first < columns; first += CF_PANEL) {
    for (cf_size row = 0; row < rows; ++row) {
      for (cf_size i = first; i < first + CF_PANEL; i += CF_LANES, y += CF_LANES) {
        cf_vec part = cf_splat(0.0f);
        if (i < columns)
          part = cf_load(x + row * x_row + i * x_column, x_column, cf_min(CF_LANES, columns - i));
        cf_store(y, 1, CF_LANES, part);
      }
    }
  }
}
