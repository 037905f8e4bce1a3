#pragma once

#include "ops/view.h"

namespace cellfuse {

/// An Einsum's equation with one label for each axis. An ellipsis becomes digits.
struct EinsumLabels {
  std::vector<std::string> operands;
  std::string result;
};
std::optional<EinsumLabels> parseEinsum(std::string_view equation, const std::vector<int>& ranks);
std::optional<EinsumLabels> labelsOfMatMul(int leftRank, int rightRank);

namespace op {

/// alpha a b + beta c. A MatMul reads as one with the defaults.
template <class Site>
struct Gemm {
  const Site& site;
  auto a() const { return site.operand(0); }
  auto b() const { return site.operand(1); }
  auto c() const { return site.operand(2); }
  bool transposesA() const { return site.attrs().getInt("transA") != 0; }
  bool transposesB() const { return site.attrs().getInt("transB") != 0; }
  float alpha() const { return site.attrs().getFloat("alpha", 1); }
  float beta() const { return site.attrs().getFloat("beta", 1); }
};

/// MatMul, Gemm or Einsum, as an Einsum of its factors.
template <class Site>
struct Product {
  const Site& site;
  std::string equation() const { return site.attrs().getString("equation"); }

  std::optional<EinsumLabels> labels() const {
    std::vector<int> ranks;
    for (int i = 0; i < (site.op() == Op::Einsum ? site.operandCount() : 2); ++i)
      ranks.push_back(site.operand(i) ? site.operand(i)->rank() : -1);
    if (site.op() == Op::Einsum) return parseEinsum(equation(), ranks);
    if (site.op() == Op::MatMul) return labelsOfMatMul(ranks[0], ranks[1]);
    const Gemm<Site> gemm{site};
    if (ranks != std::vector{2, 2}) return std::nullopt;
    return EinsumLabels{{gemm.transposesA() ? "ji" : "ij", gemm.transposesB() ? "kj" : "jk"}, "ik"};
  }
};

}  // namespace op
}  // namespace cellfuse
