#pragma once

#include <memory>

#include "cellfuse/options.h"
#include "cellfuse/report.h"
#include "files/mapped_file.h"
#include "ir/cell.h"
#include "read/source.h"
#include "rewrite/builder.h"
#include "rewrite/pass.h"

namespace cellfuse::targets {

/// What a format's plainest scatter does: TFLite's adds, and ONNX's can only since opset 16.
enum class Scatter : uint8_t { Overwrite, Add };

struct Abilities {
  /// Projections stay, rather than fold into the recurrent matrix.
  bool hasProjections = false;
  /// It has the operators that move a row's valid steps to its front.
  bool canPack = true;
  Scatter scatter = Scatter::Overwrite;
  /// State that lasts between calls lies inside the result, and needs no ports.
  bool keepsStateInside = false;
  /// So does the state of a stream.
  bool keepsStreamsInside = false;
  /// One file holds several signatures.
  bool hasSignatures = false;
  /// Users edit the batch size of a result afterwards.
  bool hasEditableBatch = false;
  /// A stream's chunk has the source's length, because no size may be open.
  bool needsFixedChunks = false;
  /// Callers can resize the fixed length of a stream's call, and nothing needs static shapes.
  bool hasResizableCalls = false;
  /// It computes with 64-bit integers.
  bool hasInt64 = true;
  /// Its convolutions have the channels last.
  bool hasChannelsLast = false;
  /// Its memory is planned from the sizes of the inputs, so no size may depend on a state.
  bool plansSizes = false;
  /// Callers pass the inputs by position, so those have the order in which the source declares
  /// them.
  bool ordersInputsAsDeclared = false;
  /// Its runtime merges a DequantizeLinear and its product into a kernel that rounds differently.
  bool mergesDequantizedProducts = false;
};

/// Where the pipeline runs a target's own passes.
enum class Phase : uint8_t {
  Interface,  ///< On the graph as it was read, before the check takes that for its reference.
  Simplify,
  FixSizes,  ///< Cells are sought again after each of these that changes the graph.
  BeforeLegalizing,
  AfterLegalizing,
  Lower,
};

struct Destination {
  /// Null if nothing is to be written.
  const std::string* path;
  /// For weights that do not fit the model's own file.
  std::string dataPath;
  /// For the header of a result that is source code. Empty for any other.
  std::string headerPath;
};

/// Writes a result that has the source's own operators. The source's graph then only tells the
/// layers, the states and the interface, and is not lowered.
class Copier {
 public:
  Copier() = default;
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  virtual ~Copier() = default;

  /// How to read that graph.
  virtual ReadOptions readOptions() const = 0;
  /// Corrects what the report says of the legalized graph, so that it holds for the copy.
  virtual void correctFindings() = 0;
  /// Whole or not at all.
  virtual Status write(const Destination& destination) = 0;
};

/// All that the pipeline knows about what the result is for.
class Target {
 public:
  explicit Target(const Abilities& abilities) : abilities(abilities) {}
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  const Abilities abilities;

  /// As messages name it.
  virtual std::string_view name() const = 0;

  /// Refuses to have a cell taken out of the source, if the source's own steps are the better loop.
  virtual Status admit(const CellSpec& /*spec*/, const Location& /*where*/) const { return ok(); }
  /// Refuses a cell that accept() will refuse whatever its operands are.
  virtual Status acceptKind(const CellSpec& spec, const Location& where) const = 0;
  /// Refuses a cell node that must become a loop. A projection alone is no reason.
  virtual Status accept(const Node& cell) const = 0;
  /// The same for one of ONNX's LSTM, GRU and RNN that could not be read as a cell.
  virtual Status acceptOperator(const Node& /*node*/) const { return ok(); }
  /// Whether an accepted cell would take less time as a loop.
  virtual bool isFasterAsLoop(const Node& /*cell*/) const { return false; }
  /// Whether one bidirectional layer can compute both cells.
  virtual bool canPair(const Cell& forward, const Cell& backward) const = 0;
  /// Emits an accepted cell, or a forward and a backward one. Returns the results of each.
  virtual std::vector<Values> emit(Builder& b, const std::vector<Node*>& directions) const = 0;

  /// Null unless the part of the source's `file` that `read` selects must keep its operators.
  /// Refuses the options that need others.
  virtual Result<std::unique_ptr<Copier>> copierFor(const SharedBytes& /*file*/,
                                                    const ReadOptions& /*read*/) const {
    return std::unique_ptr<Copier>();
  }
  /// Refuses a model that it would only make worse.
  virtual Status takeSource(const Source& /*source*/) { return ok(); }
  virtual std::vector<Pass> passesOf(Phase phase) const = 0;
  /// Writes the lowered graphs, one for each signature, whole or not at all.
  virtual Status write(const std::vector<Graph*>& graphs, const Destination& destination) = 0;
};

// Each refuses the options that do not concern it. It keeps both references, and reports to
// `report`.
Result<std::unique_ptr<Target>> onnxTarget(const Options& options, Report& report);
Result<std::unique_ptr<Target>> tfliteTarget(const Options& options, Report& report);
Result<std::unique_ptr<Target>> cTarget(const Options& options, Report& report);

/// The one that `report` names. The library `convert` has it, since it alone may use all targets.
Result<std::unique_ptr<Target>> makeTarget(const Options& options, Report& report);

/// The pass of a function that lowers the graph, or refuses.
inline Pass refusingPass(std::string_view name, const std::function<Status(Graph&)>& function) {
  return {name,
          [=](Graph& graph) -> Result<bool> {
            CF_TRY(function(graph));
            return true;
          },
          Pass::Effect::Lowers};
}

/// The same for one that cannot fail.
inline Pass loweringPass(std::string_view name, const std::function<void(Graph&)>& function) {
  return refusingPass(name, [=](Graph& graph) {
    function(graph);
    return ok();
  });
}

}  // namespace cellfuse::targets
