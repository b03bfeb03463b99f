// One member's training step: an update of the model, then several of the discriminator.
// anica_ext/training/engine/twin.py is the same step in plain PyTorch.
#pragma once

#include "core/losses.h"
#include "core/network.h"
#include "core/normalisation.h"
#include "core/optimizer.h"
#include "core/round_draws.h"
#include "core/train_tiles.h"

namespace anica {

template <class T>
struct TrainSetup {
  TrainPlan plan;
  TrainTiles<T> tiles;
  Population<T> population;
};

template <class T>
struct Member {
  Settings<T> settings;
  std::int64_t seed;
  T *activations, *weights, *gradient;  // in the team's workspace
  T* state;                             // in the population's
};

template <class T>
struct Trainer : TrainSetup<T> {
  using P = Pack<T>;
  using TrainSetup<T>::plan, TrainSetup<T>::tiles, TrainSetup<T>::population;

  Member<T> member;

  ANICA_INLINE T* at(int start) const { return member.activations + start; }

  ANICA_INLINE void run(const Part& part, int input, int hidden, int output) const {
    forward(tiles.tile, part.net, member.weights + part.offset, at(input), at(hidden), at(output));
  }

  ANICA_INLINE void run_backward(const Part& part, int input, int hidden, int output_delta, T* input_delta,
                                 bool learns = true) const {
    T* deltas = at(part.net.activation == Activation::kRelu ? hidden : tiles.smooth_deltas);
    backward(tiles.tile, part.net, member.weights + part.offset, at(input), at(hidden), at(output_delta),
             deltas, learns ? member.gradient + part.offset : nullptr, input_delta);
  }

  ANICA_INLINE void gather(const T* data, int width, T* to) const {
    const Index *rows = reinterpret_cast<const Index*>(at(tiles.row_numbers)), stride = tiles.tile.stride;
    team::gather_rows(plan.batch, width, rows, data, to, stride);
  }

  ANICA_INLINE void encode(RoundDraws draws, bool needs_target) const {
    Index *rows = reinterpret_cast<Index*>(at(tiles.row_numbers)), data_rows = population.data_rows;
    team::for_each(plan.batch, [&](int i) ANICA_LAMBDA { rows[i] = draws.row(i, data_rows); });
    team::sync();
    gather(population.inputs, plan.inputs(), at(tiles.input));
    if (needs_target && tiles.target != tiles.input)
      gather(population.targets, plan.targets(), at(tiles.target));
    team::sync();
    if (plan.front.net) run(plan.front, tiles.input, tiles.front_hidden, tiles.encoder_input);
    run(plan.encoder, tiles.encoder_input, tiles.encoder_hidden, tiles.code);
    if (!uses_joint()) return;
    normalise(tiles.tile, plan.components(), member.settings.variance_floor, at(tiles.code), at(tiles.joint),
              at(tiles.joint_scales));
  }

  ANICA_INLINE bool uses_joint() const {
    return plan.objective != Objective::kNone || !plan.decodes_raw_code;
  }

  ANICA_INLINE void draw_marginals(RoundDraws draws) const {
    const Tile<T> tile = tiles.tile;
    T *joint = at(tiles.joint), *marginal = at(tiles.marginal);
    if (plan.generator.net) {
      draws.fill_noise(tile, plan.components(), at(tiles.noise), marginal);
      run(plan.generator, tiles.noise, tiles.generator_hidden, tiles.marginal);

      normalise(tile, plan.components(), member.settings.variance_floor, marginal, marginal,
                at(tiles.marginal_scales));
      return;
    }
    // Two loops, so that the first vectorises. One thread does an element in both.
    int* sources = reinterpret_cast<int*>(at(tiles.sources));
    const Index stride = tile.stride;
    team::for_each(plan.components(), tile.live, [&](int c, int i) ANICA_LAMBDA {
      sources[c * stride + i] = draws.source(c, i, tile.live);
    });
    team::for_each(plan.components(), tile.live, [&](int c, int i) ANICA_LAMBDA {
      marginal[c * stride + i] = joint[c * stride + sources[c * stride + i]];
    });
    team::sync();
  }

  ANICA_INLINE void marginals_backward() const {
    const Tile<T> tile = tiles.tile;
    T *joint_delta = at(tiles.joint_delta), *marginal_delta = at(tiles.marginal_delta);
    if (plan.generator.net) {
      normalise_backward(tile, plan.components(), at(tiles.marginal), at(tiles.marginal_scales),
                         marginal_delta);
      run_backward(plan.generator, tiles.noise, tiles.generator_hidden, tiles.marginal_delta, nullptr);
      return;
    }
    const int* sources = reinterpret_cast<const int*>(at(tiles.sources));
    // One thread a component keeps the order of the sums fixed.
    team::for_each(plan.components(), [&](int c) ANICA_LAMBDA {
      for (int i = 0; i < tile.live; ++i) {
        joint_delta[c * tile.stride + sources[c * tile.stride + i]] += marginal_delta[c * tile.stride + i];
      }
    });
    team::sync();
  }

  // The discriminator's loss. Its gradient goes to the samples, for the model to increase it, or else to the
  // discriminator's weights. One side at a time keeps the hidden tile half as large.
  ANICA_INLINE T judge(bool for_model) const {
    const bool is_kl = for_model && plan.objective == Objective::kKl;
    const bool is_linear = is_kl || plan.objective == Objective::kWassersteinGp;
    T loss = 0;
    for (int side = 0; side < (is_kl ? 1 : 2); ++side) {
      const int samples = side ? tiles.marginal : tiles.joint;
      T* delta = for_model ? at(side ? tiles.marginal_delta : tiles.joint_delta) : nullptr;
      run(plan.discriminator, samples, tiles.judge_hidden, tiles.scores);
      loss += judging_loss(tiles.tile, is_linear, T(side ? -1 : 1),
                           for_model ? -member.settings.adversarial_weight : 1, at(tiles.scores),
                           at(tiles.spare));
      run_backward(plan.discriminator, samples, tiles.judge_hidden, tiles.scores, delta, !for_model);
    }
    return loss;
  }

  // WGAN-GP's penalty, at points between the joint and the marginal samples.
  ANICA_INLINE void penalise_slope(RoundDraws draws) const {
    const Tile<T> tile = tiles.tile;
    const Network& net = plan.discriminator.net;
    const T *judge_weights = member.weights + plan.discriminator.offset, *joint = at(tiles.joint);
    T *points = at(tiles.marginal), *slopes = at(tiles.marginal_delta), *blend = at(tiles.spare);
    T *ones = at(tiles.scores), *hidden = at(tiles.judge_hidden), *deltas = at(tiles.judge_deltas);
    team::for_each(tile.columns, [&](int i) { blend[i] = draws.blend(i), ones[i] = i < tile.live; });
    team::sync();
    tile.for_packs(plan.components(), [&](int, int c, int i) ANICA_LAMBDA {
      const P start = P::load(points + i);
      (start + P::load(blend + c) * (P::load(joint + i) - start)).store(points + i);
    });
    team::sync();
    forward(tile, net, judge_weights, points, hidden, nullptr);
    backward(tile, net, judge_weights, points, hidden, ones, deltas, nullptr, slopes);
    slope_penalty(tile, plan.components(), member.settings.penalty_weight, slopes);
    backward_of_backward(tile, net, judge_weights, slopes, hidden, ones, deltas,
                         member.gradient + plan.discriminator.offset);
  }

  // Leaves the gradient of the decoder's input in `code_delta`.
  ANICA_INLINE T reconstruct() const {
    const Tile<T> tile = tiles.tile;
    const int input = plan.decodes_raw_code ? tiles.code : tiles.rescaled;
    if (!plan.decodes_raw_code) {
      tile.for_packs(plan.components(), [&](int r, int, int i) ANICA_LAMBDA {
        (P::load(at(tiles.joint) + i) * member.weights[plan.gain + r] + member.weights[plan.shift + r])
            .store(at(input) + i);
      });
      team::sync();
    }
    run(plan.decoder, input, tiles.decoder_hidden, tiles.decoded);
    if (plan.curves.net) run(plan.curves, tiles.decoded, tiles.curves_hidden, tiles.output);
    const T loss =
        reconstruction_loss(tile, plan.reconstruction, plan.targets(), member.settings.reconstruction_weight,
                            at(tiles.target), at(tiles.output), at(tiles.spare));
    if (plan.curves.net) {
      run_backward(plan.curves, tiles.decoded, tiles.curves_hidden, tiles.output, at(tiles.decoded_delta));
    }
    run_backward(plan.decoder, input, tiles.decoder_hidden, tiles.decoded_delta, at(tiles.code_delta));
    return loss;
  }

  // Joins the decoder's gradient and the discriminator's into that of the raw code, in `code_delta`.
  ANICA_INLINE void join_gradients() const {
    const Tile<T> tile = tiles.tile;
    const int components = plan.components();
    const bool is_raw = plan.decodes_raw_code, is_judged = plan.objective != Objective::kNone;
    T *code_delta = at(tiles.code_delta), *joint_delta = at(tiles.joint_delta);
    if (!is_raw) {
      add_outer(tile, code_delta, at(tiles.joint),
                Totals<T>{member.gradient + plan.gain, components, 1, 1, 1});
      add_row_sums(tile, code_delta, Totals<T>{member.gradient + plan.shift, 1, 1, components, 0});
      tile.for_packs(components, [&](int r, int, int i) ANICA_LAMBDA {
        const P judged = is_judged ? P::load(joint_delta + i) : P(T(0));
        (judged + P::load(code_delta + i) * member.weights[plan.gain + r]).store(joint_delta + i);
      });
      team::sync();
    }
    normalise_backward(tile, components, at(tiles.joint), at(tiles.joint_scales), joint_delta);
    tile.for_packs(components, [&](int, int, int i) ANICA_LAMBDA {
      (P::load(joint_delta + i) + (is_raw ? P::load(code_delta + i) : P(T(0)))).store(code_delta + i);
    });
    team::sync();
  }

  ANICA_INLINE T model_backward() const {
    if (plan.objective == Objective::kGan || plan.objective == Objective::kWassersteinGp) {
      marginals_backward();
    }
    const T loss = reconstruct();
    if (uses_joint()) join_gradients();
    if (member.settings.whiteness_weight > 0) {
      add_whiteness_gradient(tiles.tile, plan.components(), member.settings.whiteness_weight, at(tiles.code),
                             at(tiles.moments), at(tiles.code_delta));
    }
    run_backward(plan.encoder, tiles.encoder_input, tiles.encoder_hidden, tiles.code_delta,
                 plan.front.net ? at(tiles.encoder_input_delta) : nullptr);
    if (plan.front.net)
      run_backward(plan.front, tiles.input, tiles.front_hidden, tiles.encoder_input_delta, nullptr);
    return loss;
  }

  // Round 0 updates the model and returns its reconstruction loss. A later round updates the discriminator
  // and returns that one's loss.
  ANICA_INLINE T run_round(Index step, int round) const {
    const RoundDraws draws(member.seed, step, round);
    const bool for_model = round == 0;
    encode(draws, for_model);
    T loss = 0;
    if (plan.objective != Objective::kNone) {
      draw_marginals(draws);
      loss = judge(for_model);
    }
    if (for_model) {
      loss = model_backward();
    } else if (plan.objective == Objective::kWassersteinGp) {
      penalise_slope(draws);
    }
    const int first = for_model ? 0 : plan.model_size, end = for_model ? plan.model_size : plan.size;
    const T rate = (for_model ? member.settings.learning_rate : member.settings.discriminator_rate) *
                   decayed(member.settings, step);
    descend(plan.optimizer, &member.settings, rate,
            for_model ? step + 1 : step * plan.discriminator_steps + round, end - first,
            member.weights + first, member.gradient + first, member.state + first, plan.size);
    return loss;
  }
};

}  // namespace anica
