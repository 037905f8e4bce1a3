#include "targets/tflite/integer/rewrite/rewriter.h"

#include <numeric>

namespace cellfuse::tflite_writer::integer {

using enum tflite::BuiltinOperator;

Rewritten rewrite(const Survey& survey, Observations& seen, const Plan& plan) {
  const Flow& flow = survey.flow;
  Formats formats(survey, seen, plan);
  Rewritten result{flow.program};
  std::deque<Rewriter> rewriters;
  for (Subgraph& subgraph : result.program.subgraphs)
    rewriters
        .emplace_back(survey, seen, plan, formats, static_cast<int>(rewriters.size()), subgraph)
        .addInputs();
  for (size_t i = 0; i < flow.steps.size(); ++i)
    result.bits.push_back(rewriters[flow.steps[i].subgraph].add(i));
  for (Rewriter& rewriter : rewriters) rewriter.addOutputs();
  for (Subgraph& subgraph : result.program.subgraphs) tidy(subgraph);
  for (Resource& resource : result.program.resources)
    if (const std::optional<Grid> grid = formats.gridOf(flow.variableNamed(resource.name)))
      resource.type.dtype = grid->dtype();
  result.alternatives = formats.alternatives();
  return result;
}

Rewriter::Rewriter(const Survey& survey, Observations& seen, const Plan& plan, Formats& formats,
                   int index, Subgraph& result)
    : survey_(survey),
      flow_(survey.flow),
      seen_(seen),
      plan_(plan),
      formats_(formats),
      index_(index),
      result_(result),
      holders_(result.tensors.size()) {
  std::iota(holders_.begin(), holders_.end(), 0);
  result_.operators.clear();
}

void Rewriter::addInputs() {
  if (index_ == 0 && !plan_.hasIntegerPorts) return;
  for (const Id id : result_.inputs)
    if (const std::optional<Grid> grid = formats_.gridOf(wireOf(id))) setGrid(slot(id), *grid);
}

void Rewriter::addOutputs() {
  const Ids given = std::exchange(result_.outputs, {});
  for (const Id id : given) {
    const size_t place = result_.outputs.size();
    const Wire receiver = flow_.receivers[index_][place];
    std::optional<Grid> grid;
    if (receiver != kNoWire && (index_ != 0 || plan_.hasIntegerPorts)) {
      grid = formats_.gridOf(receiver);
    } else if (hasFloats(id) && plan_.hasIntegerPorts &&
               survey_.wires[wireOf(id)].whyUnfit.empty()) {
      grid = gridOf(slot(inBits(id, plan_.bits)));
    }
    Id output = hasFloats(id) ? on(id, grid) : id;
    // An output has a tensor of its own, unless a loop passes it on untouched.
    if (output != id && (std::ranges::count(result_.inputs, output) > 0 ||
                         std::ranges::count(result_.outputs, output) > 0 || slot(output).data))
      output = append(QUANTIZE, {output}, source(id).type.shape);
    if (output != id) slot(output).name = std::exchange(slot(id).name, {});
    result_.outputs.push_back(output);
  }
}

int Rewriter::add(size_t step) {
  const Operator& op = *flow_.steps[step].op;
  const Role role = flow_.steps[step].role;
  const int bits = formats_.bitsOfStep(step);
  loc_ = op.loc;
  if (role == Role::None) {
    addInFloat(op);
  } else if (role == Role::Control) {
    addControl(op);
  } else if (role == Role::Move) {
    if (addMove(op, flow_.steps[step].mostBits)) return heldOn(op.outputs[0]).value().bits;
    addInFloat(op);
    return kFloatBits;
  } else if (op.code == SHAPE) {
    addInspection(op);
  } else if (bits == kFloatBits || (role == Role::Comparison && !addComparison(op)) ||
             (role == Role::Inspection && !addInspection(op))) {
    addInFloat(op);
    return kFloatBits;
  } else if (role == Role::Product) {
    addProduct(op, bits);
  } else if (role == Role::Lstm) {
    addLstm(op, bits);
  } else if (role == Role::Arithmetic) {
    addArithmetic(op, bits);
  } else if (role == Role::Clamp) {
    addClamp(op, bits);
  } else if (role == Role::Function) {
    addFunction(op, bits);
  } else if (role == Role::Flag) {
    appendOn(op, {8, 1, 0});
  } else if (role == Role::Table) {
    const Grid grid = formats_.gridOf(wireOf(op.outputs[0]), bits);
    Operator lookUp = op;
    lookUp.inputs[0] = on(op.inputs[0], grid);
    appendOn(lookUp, grid);
  }
  return role == Role::None || role == Role::Control || op.code == SHAPE ? 0 : bits;
}

std::optional<Grid> Rewriter::heldOn(Id id) const {
  const Slot& holder = slot(holders_[id]);
  return holder.isQuantized() ? std::optional(gridOf(holder)) : std::nullopt;
}

Id Rewriter::asFloats(Id id) {
  if (!heldOn(id)) return id;
  const auto [entry, isNew] = floats_.try_emplace(id, id);
  if (!isNew) return entry->second;
  if (slot(id).isQuantized()) entry->second = result_.add({source(id).type});
  result_.operators.push_back(
      {.code = DEQUANTIZE, .inputs = {holders_[id]}, .outputs = {entry->second}, .loc = loc_});
  return entry->second;
}

Id Rewriter::on(Id id, const Grid& grid) {
  const std::optional<Grid> held = heldOn(id);
  if (held == grid) return holders_[id];
  if (const auto known = conversions_.find({id, grid}); known != conversions_.end())
    return known->second;
  if (source(id).data) return conversions_[{id, grid}] = addConstant(*source(id).data, grid);
  return conversions_[{id, grid}] = held ? rescaled(id, grid) : quantized(id, grid);
}

Id Rewriter::quantized(Id id, const Grid& grid) {
  // In the whole model, the layer before has done this rounding, and it counts as that one's.
  const bool isOthers = plan_.onlyLayer && formats_.isRoundedTo(wireOf(id), grid.bits);
  return append(QUANTIZE, {asFloats(id)}, source(id).type.shape, grid,
                {{kSkipsRounding, isOthers}});
}

Id Rewriter::rescaled(Id id, const Grid& grid) {
  const Shape& shape = source(id).type.shape;
  Id x = holders_[id];
  const Grid held = gridOf(slot(x));
  const float ratio = held.scale / grid.scale;
  // The kernel shifts an integer up in 32 bits.
  if (ratio >= (held.bits == 8 ? 0x1p22F : 0x1p14F)) return quantized(id, grid);
  if (held.bits == 16 || grid.bits == 8 || flow_.runtime == Runtime::Micro)
    return append(QUANTIZE, {x}, shape, grid);
  // TF Lite 2.14's QUANTIZE does not widen. So the integers are cast, and lose their zero point.
  const Grid wide{16, held.scale};
  x = append(CAST, {x}, shape, wide);
  if (held.zero != 0) {
    const Id zero = addConstant(Tensor::scalar(DType::F32, double{held.scale} * -held.zero), wide);
    x = append(ADD, {x, zero}, shape, ratio <= kMostGainOfWideSum ? grid : wide,
               {{"any_scales", 1}});
  }
  return gridOf(slot(x)) == grid ? x : append(QUANTIZE, {x}, shape, grid);
}

Id Rewriter::inBits(Id id, int bits) {
  if (const std::optional<Grid> held = heldOn(id); held && held->bits == bits) return holders_[id];
  const std::optional<Tensor>& data = source(id).data;
  return on(id,
            data ? Grid::covering(Interval::of(*data), bits) : formats_.gridOf(wireOf(id), bits));
}

Id Rewriter::addTensor(const Shape& shape, const Grid& grid) {
  const Id id = result_.add({Type{DType::F32, shape}});
  setGrid(slot(id), grid);
  return id;
}

Id Rewriter::addConstant(const Tensor& data) {
  return result_.add({.type = Type::of(data), .data = data});
}

Id Rewriter::addConstant(const Tensor& floats, const Grid& grid) {
  const Id id = addConstant(grid.levelsOf(floats));
  setGrid(slot(id), grid);
  return id;
}

Id Rewriter::addInts(const Ints& numbers) {
  return addConstant(Tensor::fromInts(DType::I32, {std::ssize(numbers)}, numbers));
}

Id Rewriter::append(Builtin code, const Ids& inputs, const Shape& shape, std::optional<Grid> grid,
                    Attributes options) {
  const Id result = addTensor(shape, grid ? *grid : gridOf(slot(inputs[0])));
  result_.operators.push_back({.code = code,
                               .inputs = inputs,
                               .outputs = {result},
                               .options = std::move(options),
                               .loc = loc_});
  return result;
}

Id Rewriter::reshaped(Id x, const Shape& shape) {
  if (slot(x).type.shape.sameAs(shape)) return x;
  return append(RESHAPE, {x, addInts(shape.constant().value())}, shape);
}

void Rewriter::appendOn(Operator op, const Grid& grid) {
  for (Id& id : op.outputs) id = holders_[id] = addTensor(source(id).type.shape, grid);
  result_.operators.push_back(std::move(op));
}

void Rewriter::addInFloat(Operator op) {
  for (Id& id : op.inputs)
    if (hasFloats(id)) id = asFloats(id);
  result_.operators.push_back(std::move(op));
}

// These copy bytes, so what goes in must have the grid of what comes out.
void Rewriter::addControl(Operator op) {
  const auto receiverOf = [&](size_t i) {
    if (op.code == ASSIGN_VARIABLE) return wireOf(op.inputs[0]);
    if (op.code == WHILE) return wireOf(op.outputs[i]);
    const auto branch = static_cast<int>(op.options.getInt("then"));
    return flow_.wireOf(branch, flow_.program.subgraphs[branch].inputs[i - 1]);
  };
  for (size_t i = 0; i < op.inputs.size(); ++i)
    if (hasFloats(op.inputs[i])) op.inputs[i] = on(op.inputs[i], formats_.gridOf(receiverOf(i)));
  for (Id& id : op.outputs)
    if (const std::optional<Grid> grid = hasFloats(id) ? formats_.gridOf(wireOf(id)) : std::nullopt)
      id = holders_[id] = addTensor(source(id).type.shape, *grid);
  result_.operators.push_back(std::move(op));
}

}  // namespace cellfuse::tflite_writer::integer
