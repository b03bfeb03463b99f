// Trains a population: one task a member, many steps a launch.
#include "core/kernels.h"
#include "core/trainer.h"
#include "launch.h"

namespace anica {
namespace {

template <class T>
struct Train {
  TrainPlan plan;
  TrainTiles<T> tiles;
  Population<T> population;
  Index first_step;
  int steps;

  ANICA_INLINE void operator()(Index member, Workspace workspace) const {
    if (population.diverged_at[member] >= 0) return;
    T *activations = workspace.region<T>(0), *weights = workspace.region<T>(1);
    T *gradient = workspace.region<T>(2), *state = population.state + member * kStateRows * plan.size;
    const Trainer<T> trainer = {plan,        tiles,   population, population.settings[member],
                                activations, weights, gradient,   state};
    fill(activations, tiles.size, 0);
    team::for_each(plan.size, [&](int i) { weights[i] = state[i], gradient[i] = 0; });
    team::sync();
    const int rounds = plan.rounds();
    double* losses = population.losses + member * kLossColumns;
    bool is_finite = true;
    for (int i = 0; i < steps && is_finite; ++i) {
      T reconstruction = 0, judging = 0;
      for (int round = 0; round < rounds; ++round) {
        const T loss = trainer.run_round(population.seeds[member], first_step + i, round);
        if (round == 0) reconstruction = loss;
        if (round > 0) judging += loss / T(rounds - 1);
      }
      // Every thread has the same losses, so all of them leave together.
      is_finite = std::isfinite(reconstruction + judging);
      if (!team::is_leader()) continue;
      losses[kReconstructionLoss] += reconstruction;
      losses[kDiscriminatorLoss] += judging;
      if (!is_finite) population.diverged_at[member] = first_step + i;
    }
    team::for_each(plan.size, [&](int i) { state[i] = weights[i]; });
  }
};

template <class T>
struct ExportDraws {
  Tile<T> tile;
  int components;
  Index data_rows, step;
  std::int64_t seed;
  Draws<T> out;

  ANICA_INLINE void operator()(Index round, Workspace workspace) const {
    const RoundDraws draws(seed, step, int(round));
    const int batch = tile.live;
    T* noise = workspace.region<T>(0);
    draws.fill_noise(tile, components, noise, workspace.region<T>(1));
    team::for_each(batch, [&](int i) {
      out.rows[round * batch + i] = draws.row(i, data_rows);
      out.blend[round * batch + i] = draws.blend(i);
    });
    team::for_each(components, batch, [&](int c, int i) {
      const Index at = (round * components + c) * batch + i;
      out.sources[at] = draws.source(c, i, batch);
      out.noise[at] = noise[c * tile.stride + i];
    });
  }
};

}  // namespace

template <class T>
void TrainKernels<T>::train(const Context& context, const TrainPlan& plan, Population<T> population,
                            Index first_step, int steps) {
  const TrainTiles<T> tiles(plan, population.targets != population.inputs || plan.targets() != plan.inputs());
  const std::size_t model_bytes = plan.size * sizeof(T);
  Launcher(context).run(Train<T>{plan, tiles, population, first_step, steps}, population.members,
                        {{tiles.size * sizeof(T), model_bytes, model_bytes}}, /*flush_denormals=*/true);
}

template <class T>
void TrainKernels<T>::export_draws(const Context& context, const TrainPlan& plan, Index data_rows,
                                   std::int64_t seed, Index step, Draws<T> out) {
  const auto tile = Tile<T>::of(plan.batch);
  checked_size(Index(plan.components()) * tile.stride, "A batch");
  const std::size_t bytes = tile.bytes(plan.components());
  Launcher(context).run(ExportDraws<T>{tile, plan.components(), data_rows, step, seed, out}, plan.rounds(),
                        {{bytes, bytes}});
}

template struct TrainKernels<float>;
template struct TrainKernels<double>;

}  // namespace anica
