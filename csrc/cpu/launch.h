// Runs a job's tasks on OpenMP threads. cuda/launch.h states the contract.
#pragma once

#include <omp.h>

#include <memory>
#include <new>
#include <vector>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "core/context.h"

namespace anica {

// Fixed, so that the order of sums does not depend on the number of threads.
constexpr Index kTargetTasks = 64;
// Multiply-adds below which a task is not worth waking a thread for.
constexpr Index kMinTaskWork = 1 << 20;

// Decaying optimiser state reaches the denormals, which are very slow. The caller's mode is restored.
class FlushDenormals {
#ifdef __SSE__
 public:
  explicit FlushDenormals(bool flush) { _mm_setcsr(flush ? saved_ | 0x8040 : saved_); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#else
 public:
  explicit FlushDenormals(bool) {}
#endif
};

class Launcher {
 public:
  explicit Launcher(const Context& context) : threads_(larger(context.threads, 1)) {}

  int threads() const { return threads_; }

  template <class T>
  T* scratch(Index count) {
    blocks_.emplace_back(::operator new(count * sizeof(T), kAlignment));
    return static_cast<T*>(blocks_.back().get());
  }

  template <class Job>
  void run(const Job& job, Index tasks, RegionSizes sizes = {}, bool flush_denormals = false) {
    const int threads = int(smaller<Index>(threads_, tasks));
    // One block a region lets a sanitizer see overruns.
    std::vector<Workspace> workspaces(threads);
    for (Workspace& workspace : workspaces) {
      for (int r = 0; r < kRegions; ++r) {
        workspace.regions[r] = sizes.bytes[r] ? scratch<char>(sizes.bytes[r]) : nullptr;
      }
    }
    const auto run_task = [&](Index task, int thread) {
      const FlushDenormals mode(flush_denormals);
      job(task, workspaces[thread]);
    };
    if (threads <= 1) {
      for (Index task = 0; task < tasks; ++task) run_task(task, 0);
      return;
    }
    const int grain = int(larger<Index>(1, smaller<Index>(tasks / (16 * threads), 256)));
#pragma omp parallel for schedule(dynamic, grain) num_threads(threads)
    for (Index task = 0; task < tasks; ++task) run_task(task, omp_get_thread_num());
  }

 private:
  // Two cache lines: neighbouring lines are fetched in pairs, and threads must not share a pair.
  static constexpr std::align_val_t kAlignment{128};
  struct Release {
    void operator()(void* block) const { ::operator delete(block, kAlignment); }
  };

  int threads_;
  std::vector<std::unique_ptr<void, Release>> blocks_;
};

}  // namespace anica
