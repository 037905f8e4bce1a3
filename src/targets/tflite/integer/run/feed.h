#pragma once

#include "cellfuse/report.h"
#include "quantize/samples.h"
#include "targets/tflite/integer/run/runner.h"

namespace cellfuse::tflite_writer::integer {

/// The model's own inputs for one call.
struct Call {
  Tensors inputs;
  /// The states are as at the start.
  bool isFirst = true;
};

/// Makes calls of the samples, as the model's users would. A stream gets each sample in chunks, and
/// a model that keeps state gets the samples in a row.
class Feed {
 public:
  /// `keys` has the signature's name for each of the model's own inputs.
  static Result<Feed> open(const std::string& path, const Program& program, const Strings& keys,
                           Report& report);

  int64_t count() const { return samples_.count(); }
  /// The last inputs and outputs, which pass states on.
  size_t statePorts() const { return statePorts_; }
  bool isOneRun() const { return isOneRun_; }
  /// Until `take` fails.
  Status forEachCall(int64_t sample, const std::function<Status(const Call&)>& take) const;

 private:
  calibration::Samples samples_;
  std::vector<calibration::Inlet> inlets_;
  size_t statePorts_ = 0;
  bool isOneRun_ = false;
  int64_t chunk_ = 1;
};

/// Calls a Program, and passes its states on.
class Player {
 public:
  Player(const Program& program, size_t statePorts, Runner::Observer observer = {})
      : main_(program.subgraphs.front()),
        statePorts_(statePorts),
        runner_(program, std::move(observer)) {}

  /// The model's own outputs. A loop fails once the call has taken more than `mostWork`.
  Result<Tensors> play(const Call& call, double mostWork);
  double work() const { return runner_.work(); }

 private:
  Tensors firstStates(const Tensors& inputs) const;

  const Subgraph& main_;
  size_t statePorts_;
  Runner runner_;
  Tensors states_;
};

/// How far one model's outputs are from another's, over many calls.
class Tally {
 public:
  void add(const Tensors& got, const Tensors& want);

  /// As in IntegerInfo; without names.
  std::vector<IntegerOutput> outputs() const;
  double error() const;

 private:
  struct Sums {
    double signal = 0;
    double noise = 0;
    double largest = 0;
  };

  std::vector<Sums> sums_;
};

}  // namespace cellfuse::tflite_writer::integer
