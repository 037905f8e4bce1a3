#include "targets/c/program.h"

#include <algorithm>

namespace cellfuse::c_writer {
namespace {

// The first and the last step that use a buffer, and how many read it.
struct Uses {
  int first = -1;
  int last = -1;
  int readers = 0;
};

std::vector<Uses> usesIn(const Program& program) {
  std::vector<Uses> uses(program.buffers.size());
  for (int index = 0; const Step& step : program.steps) {
    for (const BufferId id : step.reads) ++uses[id].readers;
    for (const BufferIds* ids : {&step.reads, &step.writes}) {
      for (const BufferId id : *ids) {
        if (uses[id].first < 0) uses[id].first = index;
        uses[id].last = index;
      }
    }
    ++index;
  }
  return uses;
}

// Whether `load` walks through all of its buffer, in order.
bool coversBuffer(const Program& program, const Nest& nest, const Instruction& load) {
  const Array whole = Array::inBuffer(load.buffer, load.dtype, nest.assignment.sizes());
  return whole.result() == load && whole.count().sameAs(program.buffers[load.buffer].count);
}

// Whether the nest reads `source` only where it is about to write.
bool readsInStep(const Program& program, const Nest& nest, BufferId source) {
  const Buffer& from = program.buffers[source];
  const Buffer& to = program.buffers[nest.target().buffer];
  return from.role == Buffer::Role::Scratch && from.dtype == to.dtype && from.slack <= to.slack &&
         std::ranges::all_of(nest.assignment.instructions(), [&](const Instruction& one) {
           return one.buffer != source || coversBuffer(program, nest, one);
         });
}

// A product can finish its tiles with a function of the one number.
bool isFunctionOf(const Nest& nest, BufferId source) {
  return std::ranges::all_of(nest.assignment.instructions(), [&](const Instruction& one) {
    return !isInteger(one.dtype) &&
           (!one.hasAddress() || one.buffer == source || &one == &nest.target());
  });
}

}  // namespace

std::vector<bool> Nest::computed() const {
  const std::vector<Instruction>& all = assignment.instructions();
  std::vector<bool> isComputed(all.size());
  isComputed[valueIndex()] = true;
  for (int i = static_cast<int>(all.size()); i-- > 0;)
    if (isComputed[i] || i == targetIndex())
      for (const int operand : all[i].operands) isComputed[operand] = true;
  return isComputed;
}

BufferId Program::hostOf(BufferId id) const {
  while (buffers[id].host != kNoBuffer) id = buffers[id].host;
  return id;
}

void dropDeadSteps(Program& program) {
  std::vector<bool> isRead;
  for (const Buffer& buffer : program.buffers)
    isRead.push_back(buffer.role == Buffer::Role::Output);
  const auto isLive = [&](const Step& step) {
    return step.kind >= Step::Kind::Control ||
           std::ranges::any_of(step.writes, [&](BufferId id) { return isRead[id]; });
  };
  // A loop's state, or a kept one, is read before it is written, which takes another round.
  for (bool grew = true; std::exchange(grew, false);) {
    for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
      if (!isLive(*step)) continue;
      for (const BufferId id : step->reads) {
        grew |= !isRead[id];
        isRead[id] = true;
      }
    }
  }
  std::erase_if(program.steps, [&](const Step& step) { return !isLive(step); });
}

void mergeIntoProducers(Program& program) {
  const std::vector<Uses> uses = usesIn(program);
  std::vector<Step>& steps = program.steps;
  std::vector<int> blockStarts{0};
  std::vector<bool> isMerged(steps.size());
  for (int index = 0; index < std::ssize(steps); ++index) {
    Step& step = steps[index];
    if (step.kind >= Step::Kind::Else) blockStarts.pop_back();
    if (step.kind >= Step::Kind::Loop && step.kind != Step::Kind::End) blockStarts.push_back(index);
    if (step.kind != Step::Kind::Nest || step.nest->reducedAxes > 0) continue;
    const Nest& nest = *step.nest;
    const BufferId target = nest.target().buffer;
    if (uses[target].first != index || program.buffers[target].role == Buffer::Role::State ||
        !coversBuffer(program, nest, nest.target()))
      continue;
    // What was made outside a loop is needed again in its next step.
    const auto source = std::ranges::find_if(step.reads, [&](BufferId id) {
      return id != target && uses[id].last == index && uses[id].first >= blockStarts.back() &&
             readsInStep(program, nest, id);
    });
    if (source == step.reads.end()) continue;
    program.buffers[*source].host = target;
    Step& producer = steps[uses[*source].first];
    if (nest.assignment.instructions()[nest.valueIndex()].buffer == *source) {
      isMerged[index] = true;
    } else if (producer.kind == Step::Kind::Product && uses[*source].readers == 1 &&
               isFunctionOf(nest, *source)) {
      producer.nest = nest;
      isMerged[index] = true;
    }
  }
  std::vector<Step> kept;
  for (size_t index = 0; index < steps.size(); ++index)
    if (!isMerged[index]) kept.push_back(std::move(steps[index]));
  steps = std::move(kept);
}

}  // namespace cellfuse::c_writer
