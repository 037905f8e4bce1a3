#include "report/equations.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace cellfuse::report {
namespace {

std::string number(double value) {
  return fmt::format("{}{:.4g}", value < 0 ? "−" : "", std::abs(value));
}

std::string times(double factor, std::string_view term) {
  return factor == 1 ? std::string(term) : fmt::format("{} {}", number(factor), term);
}

std::string affine(const ActivationInfo& f) {
  const std::string scaled = times(f.alpha, "a");
  if (f.beta == 0) return scaled;
  return fmt::format("{} {} {}", scaled, f.beta < 0 ? "−" : "+", number(std::abs(f.beta)));
}

/// The function's usual name, and its value at `a` unless everyone knows that.
std::pair<std::string, std::string> spell(const ActivationInfo& f) {
  if (f.name == "Sigmoid") return {"σ", ""};
  if (f.name == "Tanh") return {"tanh", ""};
  if (f.name == "Relu") return {"relu", ""};
  if (f.name == "Affine") return {"affine", affine(f)};
  if (f.name == "LeakyRelu") return {"leakyrelu", "a if a ≥ 0, else " + times(f.alpha, "a")};
  if (f.name == "ThresholdedRelu")
    return {"threshold", fmt::format("a if a > {}, else 0", number(f.alpha))};
  if (f.name == "ScaledTanh")
    return {"scaledtanh", times(f.alpha, fmt::format("tanh({})", times(f.beta, "a")))};
  if (f.name == "HardSigmoid") return {"hardsigmoid", fmt::format("min(max({}, 0), 1)", affine(f))};
  if (f.name == "Elu") return {"elu", "a if a ≥ 0, else " + times(f.alpha, "(exp(a) − 1)")};
  if (f.name == "Softsign") return {"softsign", "a / (1 + |a|)"};
  if (f.name == "Softplus") return {"softplus", "log(1 + exp(a))"};
  return {f.name, ""};
}

std::string clipped(const std::string& term, const std::optional<double>& bound) {
  return bound ? fmt::format("clip({}, ±{})", term, number(*bound)) : term;
}

class Writer {
 public:
  explicit Writer(const CellInfo& cell)
      : cell_(cell),
        h_(cell.isReversed ? "h_{t+1}" : "h_{t−1}"),
        c_(cell.isReversed ? "c_{t+1}" : "c_{t−1}") {}

  std::vector<Equation> write(std::string_view kind) && {
    if (kind == "LSTM") {
      lstm();
    } else if (kind == "GRU") {
      gru();
    } else {
      add("h_{t}", activate(0, "W x_{t} + R " + h_ + (cell_.hasBias ? " + b" : "")),
          "state and output");
    }
    if (cell_.skipsSteps)
      add(kind == "LSTM" ? "h_{t}, c_{t}" : "h_{t}",
          (kind == "LSTM" ? h_ + ", " + c_ : h_) + " if masked", "the step is skipped");
    if (cell_.hasLayerNorm) add("norm(a)", "(a − mean(a)) / std(a)", "over the units");
    std::ranges::move(definitions_, std::back_inserter(equations_));
    return std::move(equations_);
  }

 private:
  void add(std::string left, std::string right, std::string meaning) {
    equations_.push_back({std::move(left), std::move(right), std::move(meaning)});
  }

  std::string apply(size_t role, const std::string& argument) {
    const ActivationInfo& f = cell_.activations.at(role);
    if (f.name == "Affine" && f.alpha == 1 && f.beta == 0) return argument;
    auto [name, value] = spell(f);
    const auto find = [&](const std::string& called) {
      return std::ranges::find(definitions_, called + "(a)", &Equation::left);
    };
    while (find(name) != definitions_.end() && find(name)->right != value) name += "′";
    if (!value.empty() && find(name) == definitions_.end())
      definitions_.push_back({name + "(a)", value, ""});
    return fmt::format("{}({})", name, argument);
  }

  std::string activate(size_t role, const std::string& sum) {
    return apply(role, clipped(sum, cell_.clip));
  }

  std::string bias(char gate) const {
    return cell_.hasBias ? fmt::format(" + b_{{{}}}", gate) : "";
  }

  std::string sum(char gate, std::string_view peeksAt = {}) const {
    std::string text = fmt::format("W_{{{0}}} x_{{t}} + R_{{{0}}} {1}", gate, h_);
    if (cell_.hasPeepholes && !peeksAt.empty())
      text += fmt::format(" + p_{{{}}} ⊙ {}", gate, peeksAt);
    if (cell_.hasLayerNorm) text = fmt::format("γ_{{{}}} ⊙ norm({})", gate, text);
    return text + bias(gate);
  }

  void lstm() {
    add("i_{t}", activate(0, sum('i', c_)), "input gate");
    add("f_{t}", cell_.hasCoupledGates ? "1 − i_{t}" : activate(0, sum('f', c_)),
        cell_.hasCoupledGates ? "forget gate, coupled" : "forget gate");
    add("g_{t}", activate(1, sum('g')), "candidate");
    add("c_{t}", clipped("f_{t} ⊙ " + c_ + " + i_{t} ⊙ g_{t}", cell_.cellClip), "cell state");
    add("o_{t}", activate(0, sum('o', "c_{t}")), "output gate");
    const std::string output = "o_{t} ⊙ " + apply(2, "c_{t}");
    if (cell_.projectionSize == 0) {
      add("h_{t}", output, "state and output");
      return;
    }
    add("h_{t}",
        clipped(fmt::format("P ({}){}", output, cell_.hasProjectionBias ? " + b_{P}" : ""),
                cell_.projectionClip),
        "state and output, projected");
  }

  void gru() {
    add("z_{t}", activate(0, sum('z')), "update gate");
    add("r_{t}", activate(0, sum('r')), "reset gate");
    const std::string reset = cell_.resetsAfter
                                  ? fmt::format("r_{{t}} ⊙ (R_{{n}} {}{})", h_, bias('R'))
                                  : fmt::format("R_{{n}} (r_{{t}} ⊙ {})", h_);
    add("n_{t}", activate(1, "W_{n} x_{t} + " + reset + bias('n')),
        cell_.resetsAfter ? "candidate, reset after" : "candidate, reset before");
    add("h_{t}", "z_{t} ⊙ " + h_ + " + (1 − z_{t}) ⊙ n_{t}", "state and output");
  }

  const CellInfo& cell_;
  std::string h_;  // The states of the step before.
  std::string c_;
  std::vector<Equation> equations_;
  std::vector<Equation> definitions_;
};

}  // namespace

std::vector<Equation> equationsOf(std::string_view kind, const CellInfo& cell) {
  return Writer(cell).write(kind);
}

}  // namespace cellfuse::report
