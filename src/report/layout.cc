#include "report/layout.h"

#include <algorithm>
#include <cstdint>
#include <map>

// Sugiyama's method: rows, lanes for the routes that pass a row, an order by barycentres, and then
// positions. All in integers, so that every machine draws the same.

namespace cellfuse::report {
namespace {

constexpr int kMargin = 6;
constexpr int kRowGap = 30;
constexpr int kColumnGap = 14;
constexpr int kWidestRow = 560;
constexpr int kSweeps = 6;

/// A box, or the lane on which the routes from one box pass a row.
struct Slot {
  size_t row = 0;
  int width = 0;
  int centre = 0;
  std::vector<size_t> above;
  std::vector<size_t> below;
};

std::vector<size_t> rowsOf(const std::vector<Box>& boxes) {
  std::vector<size_t> rows(boxes.size());
  std::vector<int> filled(boxes.size() + 1);
  const auto hasRoom = [&](size_t row, const Box& box) {
    return filled[row] == 0 || filled[row] + box.width <= kWidestRow;
  };
  std::vector<size_t> firstReader(boxes.size(), SIZE_MAX);
  for (size_t i = 0; i < boxes.size(); ++i) {
    for (const size_t input : boxes[i].inputs) rows[i] = std::max(rows[i], rows[input] + 1);
    while (!hasRoom(rows[i], boxes[i])) ++rows[i];
    filled[rows[i]] += boxes[i].width + kColumnGap;
  }
  // What only later rows need, such as the initial state of a last layer, sinks to them.
  for (size_t i = boxes.size(); i-- > 0;) {
    const size_t old = rows[i];
    const bool maySink = firstReader[i] != SIZE_MAX && boxes[i].inputs.size() <= 1;
    for (size_t row = old + 1; maySink && row < firstReader[i]; ++row)
      if (hasRoom(row, boxes[i])) rows[i] = row;
    filled[old] -= boxes[i].width + kColumnGap;
    filled[rows[i]] += boxes[i].width + kColumnGap;
    for (const size_t input : boxes[i].inputs)
      firstReader[input] = std::min(firstReader[input], rows[i]);
  }
  std::vector<size_t> used = rows;
  std::ranges::sort(used);
  used.erase(std::unique(used.begin(), used.end()), used.end());
  for (size_t& row : rows) row = std::ranges::lower_bound(used, row) - used.begin();
  return rows;
}

class Arranger {
 public:
  explicit Arranger(std::vector<Box>& boxes) : boxes_(boxes) {
    const std::vector<size_t> rows = rowsOf(boxes);
    for (size_t i = 0; i < boxes.size(); ++i) addSlot(rows[i], boxes[i].width);
    for (size_t i = 0; i < boxes.size(); ++i)
      for (const size_t input : boxes[i].inputs) connect(input, i);
  }

  Layout arrange() && {
    for (std::vector<size_t>& row : rows_) place(row, [](const Slot&) { return 0; });
    for (int sweep = 0; sweep <= 2 * kSweeps; ++sweep) {
      const bool isDownwards = sweep % 2 == 0;
      for (size_t i = 0; i < rows_.size(); ++i)
        follow(rows_[isDownwards ? i : rows_.size() - 1 - i], isDownwards, sweep <= kSweeps);
    }
    Layout layout = settle();
    for (size_t i = 0; i < boxes_.size(); ++i) addRoutesTo(i, layout);
    return layout;
  }

 private:
  size_t addSlot(size_t row, int width) {
    rows_.resize(std::max(rows_.size(), row + 1));
    rows_[row].push_back(slots_.size());
    slots_.push_back({row, width});
    return slots_.size() - 1;
  }

  void link(size_t upper, size_t lower) {
    slots_[upper].below.push_back(lower);
    slots_[lower].above.push_back(upper);
  }

  void connect(size_t from, size_t to) {
    size_t last = from;
    for (size_t row = slots_[from].row + 1; row < slots_[to].row; ++row) {
      const auto [lane, isNew] = lanes_.try_emplace({from, row});
      if (isNew) link(last, lane->second = addSlot(row, 0));
      last = lane->second;
    }
    link(last, to);
  }

  // As near to the wishes as the order allows: neighbours that collide move as one.
  template <class Wish>
  void place(const std::vector<size_t>& row, Wish wishOf) {
    struct Pool {
      int sum;
      int count;
    };
    std::vector<Pool> pools;
    std::vector<int> offsets;
    int left = 0;
    for (const size_t slot : row) {
      offsets.push_back(left + slots_[slot].width / 2);
      left += slots_[slot].width + kColumnGap;
      Pool pool{wishOf(slots_[slot]) - offsets.back(), 1};
      while (!pools.empty() && pools.back().sum / pools.back().count > pool.sum / pool.count) {
        pool = {pool.sum + pools.back().sum, pool.count + pools.back().count};
        pools.pop_back();
      }
      pools.push_back(pool);
    }
    size_t next = 0;
    for (const Pool& pool : pools)
      for (int i = 0; i < pool.count; ++i, ++next)
        slots_[row[next]].centre = pool.sum / pool.count + offsets[next];
  }

  void follow(std::vector<size_t>& row, bool isDownwards, bool mayReorder) {
    const auto wishOf = [&](const Slot& slot) {
      const std::vector<size_t>& others = isDownwards ? slot.above : slot.below;
      int sum = 0;
      for (const size_t other : others) sum += slots_[other].centre;
      return others.empty() ? slot.centre : sum / static_cast<int>(others.size());
    };
    if (mayReorder)
      std::ranges::stable_sort(row, {}, [&](size_t slot) { return wishOf(slots_[slot]); });
    place(row, wishOf);
    // Otherwise the rows drift sideways, one after the other, and the picture gets wide.
    keepWithinWidest(row);
  }

  int widthOf(const std::vector<size_t>& row) const {
    int width = -kColumnGap;
    for (const size_t slot : row) width += slots_[slot].width + kColumnGap;
    return width;
  }

  void keepWithinWidest(const std::vector<size_t>& row) {
    if (widest_ == 0)
      for (const std::vector<size_t>& each : rows_) widest_ = std::max(widest_, widthOf(each));
    int left = -widest_ / 2;
    int room = widest_ - widthOf(row);
    for (const size_t index : row) {
      Slot& slot = slots_[index];
      const int gap = std::clamp(slot.centre - slot.width / 2 - left, 0, room);
      slot.centre = left + gap + slot.width / 2;
      room -= gap;
      left += gap + slot.width + kColumnGap;
    }
  }

  Layout settle() {
    for (Slot& slot : slots_) slot.centre += widest_ / 2 + kMargin;
    int top = kMargin;
    for (const std::vector<size_t>& row : rows_) {
      int height = 0;
      for (const size_t slot : row)
        if (slot < boxes_.size()) height = std::max(height, boxes_[slot].height);
      for (const size_t slot : row)
        if (slot < boxes_.size())
          boxes_[slot].corner = {slots_[slot].centre - boxes_[slot].width / 2,
                                 top + (height - boxes_[slot].height) / 2};
      spans_.emplace_back(top, top + height);
      top += height + kRowGap;
    }
    return {.width = widest_ + 2 * kMargin, .height = std::max(top - kRowGap, 0) + kMargin};
  }

  void addRoutesTo(size_t to, Layout& layout) const {
    std::vector<Route> routes;
    for (const size_t from : boxes_[to].inputs) {
      const int x = slots_[from].centre;
      Route& route = routes.emplace_back(Route{{x, boxes_[from].corner.y + boxes_[from].height},
                                               {x, spans_[slots_[from].row].second}});
      for (size_t row = slots_[from].row + 1; row < slots_[to].row; ++row)
        for (const int y : {spans_[row].first, spans_[row].second})
          route.push_back({slots_[lanes_.at({from, row})].centre, y});
    }
    // They arrive side by side, in the order in which they come.
    std::ranges::stable_sort(routes, {}, [](const Route& route) { return route.back().x; });
    const int count = static_cast<int>(routes.size());
    const int spacing = std::min(26, (boxes_[to].width - 24) / std::max(count, 1));
    for (int i = 0; i < count; ++i) {
      const int x = slots_[to].centre + spacing * (2 * i + 1 - count) / 2;
      routes[i].push_back({x, spans_[slots_[to].row].first});
      routes[i].push_back({x, boxes_[to].corner.y});
      layout.routes.push_back(std::move(routes[i]));
    }
  }

  std::vector<Box>& boxes_;
  std::vector<Slot> slots_;  // The boxes' come first.
  std::vector<std::vector<size_t>> rows_;
  std::map<std::pair<size_t, size_t>, size_t> lanes_;  // By box and row.
  std::vector<std::pair<int, int>> spans_;             // The top and bottom of each row.
  int widest_ = 0;
};

}  // namespace

Layout layOut(std::vector<Box>& boxes) { return Arranger(boxes).arrange(); }

}  // namespace cellfuse::report
