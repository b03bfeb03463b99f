// The shape of a multi-layer perceptron and the place of each of its parameters.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "core/common.h"

namespace anica {

constexpr int kMaxLayers = 16;
// Offsets inside one model or one tile are 32-bit. Offsets into users' tensors are 64-bit.
constexpr Index kMaxElements = Index(1) << 30;

inline int checked_size(Index count, const char* what) {
  if (count < 0 || count > kMaxElements) {
    throw std::invalid_argument(std::string(what) + " would hold " + std::to_string(count) +
                                " numbers; the limit is " + std::to_string(kMaxElements) + ".");
  }
  return int(count);
}

enum class Activation { kRelu, kSquareplus, kTanh };

struct Layer {
  int inputs, outputs;
  int weights, bias;    // offsets in one group's parameters
  int hidden_row;       // where its output starts in the hidden tile
  bool is_input_major;  // weights are [input][output], not [output][input]
};

// `groups` separate networks of one shape, side by side. No layers means no network.
struct Network {
  int groups = 0, depth = 0;
  Activation activation = Activation::kRelu;
  bool has_skip = false;  // a linear path, without bias, from the input to the output
  int group_size = 0;     // parameters in a group
  int hidden_rows = 0;
  Layer layers[kMaxLayers] = {}, skip = {};

  ANICA_SHARED explicit operator bool() const { return depth > 0; }
  ANICA_SHARED int size() const { return groups * group_size; }
  ANICA_SHARED int inputs() const { return groups * layers[0].inputs; }
  ANICA_SHARED int outputs() const { return groups * layers[depth - 1].outputs; }
};

// Unless `input_major` demands otherwise, weights are contiguous along their longer side, where the sums of
// their gradient store fastest.
inline Network make_network(int groups, const std::vector<int>& widths, Activation activation, bool has_skip,
                            bool input_major = false) {
  if (widths.size() < 2 || widths.size() > kMaxLayers + 1) {
    throw std::invalid_argument("A network has 1 to " + std::to_string(kMaxLayers) + " layers.");
  }
  Network net = {groups, int(widths.size()) - 1, activation, has_skip};
  const auto reserve = [&](int& used, Index count) {
    const int start = used;
    used = checked_size(used + count, "A network");
    return start;
  };
  const auto add_layer = [&](int inputs, int outputs, bool has_bias) {
    if (inputs < 1 || outputs < 1 || groups < 1)
      throw std::invalid_argument("Every width must be at least 1.");
    const int weights = reserve(net.group_size, Index(inputs) * outputs);
    const int bias = has_bias ? reserve(net.group_size, outputs) : -1;
    return Layer{inputs, outputs, weights, bias, net.hidden_rows, outputs > (input_major ? 1 : inputs)};
  };
  for (int l = 0; l < net.depth; ++l) {
    net.layers[l] = add_layer(widths[l], widths[l + 1], true);
    if (l + 1 < net.depth) reserve(net.hidden_rows, Index(groups) * widths[l + 1]);
  }
  if (has_skip) net.skip = add_layer(widths.front(), widths.back(), false);
  checked_size(Index(groups) * net.group_size, "A network");
  return net;
}

}  // namespace anica
