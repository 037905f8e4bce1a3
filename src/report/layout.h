#pragma once

#include <cstddef>
#include <vector>

namespace cellfuse::report {

struct Point {
  int x = 0;
  int y = 0;
};

struct Box {
  int width = 0;
  int height = 0;
  std::vector<size_t> inputs;  ///< Earlier boxes.
  Point corner;                ///< The top left one, which layOut() sets.
};

/// The way from one box to another, downwards. Its pieces are upright or lie between two rows.
using Route = std::vector<Point>;

struct Layout {
  int width = 0;
  int height = 0;
  std::vector<Route> routes;
};

/// Puts the boxes in rows, each below its inputs, so that no route crosses a box.
Layout layOut(std::vector<Box>& boxes);

}  // namespace cellfuse::report
