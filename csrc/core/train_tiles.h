// The memory of one training step.
#pragma once

#include "core/tile.h"
#include "core/train_plan.h"

namespace anica {

// Where each of a step's tiles starts in the activation region.
template <class T>
struct TrainTiles {
  Tile<T> tile;
  int input, target;
  int front_hidden, encoder_input, encoder_input_delta, encoder_hidden;
  int code, code_delta;          // the encoder's output
  int joint, joint_delta;        // the normalised code
  int marginal, marginal_delta;  // its resampled or generated counterpart
  int noise, generator_hidden;
  int scores, spare;
  int row_numbers, sources;  // the draws, as Index and int
  int smooth_deltas;         // hidden gradients of whichever network cannot overwrite its activations
  int joint_scales, marginal_scales, moments;
  // The discriminator's tiles and the decoder's are never in use together, and share their memory.
  int judge_hidden, judge_deltas;
  int rescaled, decoder_hidden, decoded, curves_hidden, output, decoded_delta;
  int size = 0;

  TrainTiles(const TrainPlan& plan, bool has_own_target) : tile(Tile<T>::of(plan.batch)) {
    const auto numbers = [&](Index count) {
      const int start = size;
      size = checked_size(size + round_up(count, TrainPlan::kAlignment), "A batch's activations");
      return start;
    };
    const auto rows = [&](Index count) { return numbers(count * tile.stride); };
    const int components = plan.components(), judge_rows = plan.discriminator.net.hidden_rows;
    input = rows(plan.inputs());
    target = has_own_target ? rows(plan.targets()) : input;
    front_hidden = rows(plan.front.net.hidden_rows);
    encoder_input = plan.front.net ? rows(plan.inputs()) : input;
    encoder_input_delta = rows(plan.front.net ? plan.inputs() : 0);
    encoder_hidden = rows(plan.encoder.net.hidden_rows);
    for (int* start : {&code, &code_delta, &joint, &joint_delta, &marginal, &marginal_delta}) {
      *start = rows(components);
    }
    noise = rows(plan.generator.net ? components : 0);
    generator_hidden = rows(plan.generator.net.hidden_rows);
    scores = rows(1);
    spare = rows(1);
    row_numbers = rows(2);
    sources = rows(components);
    int smooth_rows = 0;
    for (const Part* part : {&plan.front, &plan.encoder, &plan.decoder, &plan.curves, &plan.generator}) {
      if (part->net.activation != Activation::kRelu) smooth_rows = larger(smooth_rows, part->net.hidden_rows);
    }
    smooth_deltas = rows(smooth_rows);
    joint_scales = numbers(components);
    marginal_scales = numbers(components);
    moments = numbers(Index(components) * components);

    const int shared_start = size;
    judge_hidden = rows(judge_rows);
    judge_deltas = rows(plan.objective == Objective::kWassersteinGp ? judge_rows : 0);
    const int judge_end = size;
    size = shared_start;
    rescaled = rows(plan.decodes_raw_code ? 0 : components);
    decoder_hidden = rows(plan.decoder.net.hidden_rows);
    decoded = rows(plan.targets());
    curves_hidden = rows(plan.curves.net.hidden_rows);
    output = plan.curves.net ? rows(plan.targets()) : decoded;
    decoded_delta = plan.curves.net ? rows(plan.targets()) : decoded;
    size = larger(size, judge_end);
  }
};

}  // namespace anica
