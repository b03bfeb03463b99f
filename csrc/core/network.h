// Forward and backward passes of a multi-layer perceptron over one tile. Each ends in a barrier.
#pragma once

#include "core/functions.h"
#include "core/network_shape.h"
#include "core/products.h"

namespace anica {

template <class T>
ANICA_INLINE Weights<T> weights_of(const Network& net, const Layer& layer, const T* parameters) {
  return {parameters + layer.weights,
          net.groups,
          layer.outputs,
          layer.inputs,
          net.group_size,
          layer.is_input_major ? 1 : layer.inputs,
          layer.is_input_major ? layer.outputs : 1};
}

template <class T>
ANICA_INLINE void add_weight_gradient(Tile<T> tile, const Network& net, const Layer& layer, const T* input,
                                      const T* delta, T* gradient) {
  const bool flip = layer.is_input_major;
  add_outer(tile, flip ? input : delta, flip ? delta : input,
            Totals<T>{gradient + layer.weights, net.groups, flip ? layer.inputs : layer.outputs,
                      flip ? layer.outputs : layer.inputs, net.group_size});
}

// Squareplus, (x + sqrt(x^2 + 1)) / 2, is a smooth ReLU that needs no exponential.
template <class T>
ANICA_OUTLINE void activate_smoothly(Tile<T> tile, Activation activation, int rows, T* values) {
  using P = Pack<T>;
  tile.for_packs(rows, [&](int, int, int at) ANICA_LAMBDA {
    const P x = P::load(values + at);
    (activation == Activation::kTanh ? hyperbolic_tangent(x) : T(0.5) * (x + square_root(x * x + T(1))))
        .store(values + at);
  });
}

// Both slopes follow from the activation's output.
template <class T>
ANICA_OUTLINE void scale_by_slope(Tile<T> tile, Activation activation, int rows, const T* outputs, T* delta) {
  using P = Pack<T>;
  tile.for_packs(rows, [&](int, int, int at) ANICA_LAMBDA {
    const P y = P::load(outputs + at), square = y * y;
    const P slope = activation == Activation::kTanh ? T(1) - square : square / (square + T(0.25));
    (slope * P::load(delta + at)).store(delta + at);
  });
}

// `hidden` has net.hidden_rows rows and keeps what the backward pass needs. Without `output`, the last layer
// is left out.
template <class T>
ANICA_INLINE void forward(Tile<T> tile, const Network& net, const T* parameters, const T* input, T* hidden,
                          Plain<T>* output) {
  const T* below = input;
  for (int l = 0; l < net.depth - !output; ++l) {
    const Layer& layer = net.layers[l];
    const bool is_last = l + 1 == net.depth;
    const Weights<T> weights = weights_of(net, layer, parameters);
    T* above = is_last ? output : hidden + layer.hidden_row * tile.stride;
    if (!is_last && net.activation == Activation::kRelu) {
      multiply<Finish::kRelu>(tile, weights, parameters + layer.bias, below, above);
    } else {
      multiply<Finish::kStore>(tile, weights, parameters + layer.bias, below, above);
      if (!is_last) {
        team::sync();
        activate_smoothly(tile, net.activation, net.groups * layer.outputs, above);
      }
    }
    team::sync();
    below = above;
  }
  if (net.has_skip && output) {
    multiply<Finish::kAdd>(tile, weights_of(net, net.skip, parameters), nullptr, input, output);
    team::sync();
  }
}

// The backward pass of a layer with one output above a ReLU layer, in one sweep where there would be three.
// It gives the layer's weight gradient, the delta below, and that delta's sums: the bias gradient below.
template <class T>
ANICA_OUTLINE void backward_through_single_output(Tile<T> tile, Weights<T> w, const T* delta, const T* below,
                                                  T* below_delta, T* weight_gradient,
                                                  T* below_bias_gradient) {
  using P = Pack<T>;
  cover<4>(w.depth, [&](auto rows, int first, int tiles) ANICA_LAMBDA {
    constexpr int kRows = decltype(rows)::value;
    crew::for_each(w.groups, tiles, [&](int g, int t) ANICA_LAMBDA {
      const int row = first + t * kRows, parameter = g * w.group_stride + row;
      const Index stride = tile.stride, at = (g * w.depth + row) * stride;
      crew::Sum<T> weight_sums[1][kRows], bias_sums[1][kRows];
      T weights[kRows];
      ANICA_UNROLL
      for (int r = 0; r < kRows; ++r) weights[r] = w.data[parameter + r];
      tile.along_row([&](int c) ANICA_LAMBDA {
        const P above = P::load(delta + g * stride + c);
        ANICA_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const P activation = in_register(P::load(below + at + r * stride + c));
          const P gated = where_positive(activation, above * weights[r]);
          weight_sums[0][r].add(activation, above);
          bias_sums[0][r].add(gated);
          gated.store(below_delta + at + r * stride + c);
        }
      });
      crew::add_totals(weight_sums, weight_gradient + parameter, 0);
      crew::add_totals(bias_sums, below_bias_gradient + parameter, 0);
    });
  });
}

// Adds to `gradient` and overwrites `input_delta`; either may be null. The padding of `output_delta` must be
// zero. `deltas` receives the gradient at each hidden layer. For a ReLU network it may be `hidden` itself,
// which halves the memory in use.
template <class T>
ANICA_INLINE void backward(Tile<T> tile, const Network& net, const T* parameters, const T* input,
                           const T* hidden, const T* output_delta, T* deltas, Plain<T>* gradient,
                           Plain<T>* input_delta) {
  const T* delta = output_delta;
  bool has_bias_gradient = false;
  for (int l = net.depth - 1; l >= 0; --l) {
    const Layer& layer = net.layers[l];
    const int below_at = l > 0 ? net.layers[l - 1].hidden_row * tile.stride : 0;
    const T* below = l > 0 ? hidden + below_at : input;
    if (gradient) {
      if (!has_bias_gradient) {
        add_row_sums(tile, delta,
                     Totals<T>{gradient + layer.bias, net.groups, 1, layer.outputs, net.group_size});
      }
      has_bias_gradient = l > 0 && layer.outputs == 1 && net.activation == Activation::kRelu;
      if (has_bias_gradient) {
        backward_through_single_output(tile, weights_of(net, layer, parameters), delta, below,
                                       deltas + below_at, gradient + layer.weights,
                                       gradient + net.layers[l - 1].bias);
        team::sync();
        delta = deltas + below_at;
        continue;
      }
      add_weight_gradient(tile, net, layer, below, delta, gradient);
      team::sync();
    }
    T* below_delta = l > 0 ? deltas + below_at : input_delta;
    if (!below_delta) break;
    const Weights<T> weights = weights_of(net, layer, parameters).transposed();
    if (l > 0 && net.activation == Activation::kRelu) {
      multiply<Finish::kGate>(tile, weights, nullptr, delta, below_delta, below);
    } else {
      multiply<Finish::kStore>(tile, weights, nullptr, delta, below_delta);
      if (l > 0) {
        team::sync();
        scale_by_slope(tile, net.activation, net.groups * layer.inputs, below, below_delta);
      }
    }
    team::sync();
    delta = below_delta;
  }
  if (net.has_skip) {
    if (gradient) add_weight_gradient(tile, net, net.skip, input, output_delta, gradient);
    if (input_delta) {
      const Weights<T> weights = weights_of(net, net.skip, parameters).transposed();
      multiply<Finish::kAdd>(tile, weights, nullptr, output_delta, input_delta);
    }
    team::sync();
  }
}

// Adds the parameter gradient of a loss on a ReLU network's input gradient. `hidden` and `deltas` come from
// the passes that gave that input gradient, and `tangent` is the loss's gradient with respect to it. The
// network is linear between kinks, so the tangent moves up through the same gates. Overwrites `hidden`.
template <class T>
ANICA_INLINE void backward_of_backward(Tile<T> tile, const Network& net, const T* parameters,
                                       const T* tangent, T* hidden, const T* output_delta, const T* deltas,
                                       T* gradient) {
  for (int l = 0; l < net.depth; ++l) {
    const Layer& layer = net.layers[l];
    const bool is_last = l + 1 == net.depth;
    const int at = layer.hidden_row * tile.stride;
    add_weight_gradient(tile, net, layer, tangent, is_last ? output_delta : deltas + at, gradient);
    if (!is_last) {
      multiply<Finish::kGate>(tile, weights_of(net, layer, parameters), nullptr, tangent, hidden + at,
                              hidden + at);
      tangent = hidden + at;
    }
    team::sync();
  }
}

}  // namespace anica
