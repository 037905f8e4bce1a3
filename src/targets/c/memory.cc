#include "targets/c/memory.h"

#include <algorithm>

namespace cellfuse::c_writer {
namespace {

constexpr int64_t kLineBytes = 64;

struct Lifetime {
  BufferId id;
  DType dtype;
  Dim bytes;
  int first;
  int last;

  bool conflictsWith(const Lifetime& other) const {
    return dtype != other.dtype || (first <= other.last && other.first <= last);
  }
};

// What is used both inside a loop and outside it must last through all its steps.
void extendOverLoops(const Program& program, std::vector<Lifetime>& lifetimes) {
  std::vector<int> starts;
  for (int end = 0; end < std::ssize(program.steps); ++end) {
    const Step::Kind kind = program.steps[end].kind;
    if (kind == Step::Kind::Loop || kind == Step::Kind::Branch) starts.push_back(end);
    if (kind != Step::Kind::End) continue;
    const int start = starts.back();
    starts.pop_back();
    if (program.steps[start].kind != Step::Kind::Loop) continue;
    for (Lifetime& one : lifetimes) {
      const bool isUsedInside = one.first <= end && one.last >= start;
      if (!isUsedInside || (one.first > start && one.last < end)) continue;
      one.first = std::min(one.first, start);
      one.last = std::max(one.last, end);
    }
  }
}

// In the order of their first steps.
std::vector<Lifetime> lifetimesIn(const Program& program) {
  std::vector<Lifetime> lifetimes;
  std::map<BufferId, size_t> places;
  const int stepCount = static_cast<int>(program.steps.size());
  for (int index = 0; index < stepCount; ++index) {
    const Step& step = program.steps[index];
    for (const BufferIds* ids : {&step.reads, &step.writes}) {
      for (const BufferId guest : *ids) {
        const BufferId id = program.hostOf(guest);
        const Buffer& buffer = program.buffers[id];
        const bool isState = buffer.role == Buffer::Role::State;
        if (!isState && buffer.role != Buffer::Role::Scratch) continue;
        const auto [place, isNew] = places.try_emplace(id, lifetimes.size());
        if (isNew) {
          const Dim count = program.sizes.boundOf(buffer.count) + buffer.slack;
          lifetimes.push_back(
              {id, buffer.dtype, count * (bitsOf(buffer.dtype) / 8), isState ? 0 : index});
        }
        lifetimes[place->second].last = isState ? stepCount : index;
      }
    }
  }
  extendOverLoops(program, lifetimes);
  std::ranges::stable_sort(lifetimes, {}, &Lifetime::first);
  return lifetimes;
}

// Small buffers are not worth a line of the cache each.
int64_t alignedFor(int64_t offset, int64_t bytes) {
  const int64_t unit = bytes >= kLineBytes ? kLineBytes : 8;
  return (offset + unit - 1) / unit * unit;
}

// The largest first, each at the lowest offset where it fits.
void placeFixed(std::vector<Lifetime> lifetimes, MemoryPlan& plan) {
  std::ranges::stable_sort(lifetimes, std::greater(),
                           [](const Lifetime& one) { return one.bytes.value(); });
  const int64_t start = plan.fixedBytes;
  std::multimap<int64_t, const Lifetime*> placed;
  for (const Lifetime& lifetime : lifetimes) {
    const int64_t bytes = lifetime.bytes.value();
    int64_t offset = alignedFor(start, bytes);
    for (const auto& [taken, other] : placed) {
      if (offset + bytes <= taken) break;
      if (lifetime.conflictsWith(*other))
        offset = std::max(offset, alignedFor(taken + other->bytes.value(), bytes));
    }
    placed.emplace(offset, &lifetime);
    plan.offsets[lifetime.id] = offset;
    plan.fixedBytes = std::max(plan.fixedBytes, offset + bytes);
  }
}

// A free slot that is large enough already is the best, and any free one is better than a new one.
void placeInSlots(const std::vector<Lifetime>& lifetimes, MemoryPlan& plan) {
  std::vector<const Lifetime*> occupants;
  for (const Lifetime& lifetime : lifetimes) {
    const auto holdsIt = [&](const Dim& bytes) { return provenAtMost(lifetime.bytes, bytes); };
    size_t best = occupants.size();
    for (size_t slot = 0; slot < occupants.size(); ++slot)
      if (!lifetime.conflictsWith(*occupants[slot]) &&
          (best == occupants.size() || std::ranges::any_of(plan.slots[slot], holdsIt)))
        best = slot;
    occupants.resize(std::max(occupants.size(), best + 1));
    plan.slots.resize(occupants.size());
    occupants[best] = &lifetime;
    plan.slotOf[lifetime.id] = best;
    Dims& sizes = plan.slots[best];
    if (std::ranges::any_of(sizes, holdsIt)) continue;
    std::erase_if(sizes, [&](const Dim& bytes) { return provenAtMost(bytes, lifetime.bytes); });
    sizes.push_back(lifetime.bytes);
  }
}

}  // namespace

MemoryPlan planMemory(const Program& program, size_t fields) {
  std::vector<Lifetime> fixed;
  std::vector<Lifetime> open;
  for (const Lifetime& lifetime : lifetimesIn(program))
    (lifetime.bytes.isConstant() ? fixed : open).push_back(lifetime);
  MemoryPlan plan;
  placeInSlots(open, plan);
  plan.fixedBytes = static_cast<int64_t>(8 * (fields + plan.slots.size()));
  placeFixed(std::move(fixed), plan);
  plan.fixedBytes = alignedFor(plan.fixedBytes, kLineBytes);
  return plan;
}

}  // namespace cellfuse::c_writer
