// Runs a job's tasks, one thread block each.
//
// A job is a plain struct with `operator()(Index task, Workspace)`. It is passed by value and nothing here
// waits for the device, so every launch can be captured in a CUDA graph.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#include <type_traits>

#include "core/context.h"
#include "team.h"

namespace anica {

// A whole number of waves on an H100. Fixed, like the order of sums.
constexpr Index kTargetTasks = 1188;
// Multiply-adds below which a task is not worth a block of its own.
constexpr Index kMinTaskWork = 1 << 17;
// Leaves a thread 168 registers, which the trainer needs to avoid spills.
constexpr int kBlocksPerProcessor = 3;

// A job that needs more registers still says so with a member `kIsHeavy`.
template <class Job, class = void>
constexpr int kResidentBlocks = kBlocksPerProcessor;
template <class Job>
constexpr int kResidentBlocks<Job, std::enable_if_t<Job::kIsHeavy>> = kBlocksPerProcessor - 1;

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " + cudaGetErrorString(status));
}

// Each region is at `offsets[r]` in shared memory, or in this block's slice of `spill`.
struct Placement {
  bool is_shared[kRegions];
  std::size_t offsets[kRegions];
  std::size_t shared_bytes, spill_bytes;
  char* spill;
};

#ifdef __CUDACC__
ANICA_INLINE char* dynamic_shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}
#endif

template <class Job>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<Job>)
    run_tasks(const __grid_constant__ Job job, Index tasks, Placement placement) {
  Workspace workspace;
  char* spill = placement.spill + blockIdx.x * placement.spill_bytes;
  ANICA_UNROLL
  for (int r = 0; r < kRegions; ++r) {
    workspace.regions[r] = (placement.is_shared[r] ? dynamic_shared_memory() : spill) + placement.offsets[r];
  }
  for (Index task = blockIdx.x; task < tasks; task += gridDim.x) {
    job(task, workspace);
    team::sync();
  }
}

// Makes the context's device current for as long as it lives.
class Launcher {
 public:
  explicit Launcher(const Context& context) : context_(context) {
    check(cudaGetDevice(&previous_device_), "find a device");
    if (previous_device_ != context.device) check(cudaSetDevice(context.device), "select the device");
  }
  ~Launcher() {
    if (previous_device_ != context_.device) cudaSetDevice(previous_device_);
  }
  Launcher(const Launcher&) = delete;

  int threads() const { return kTargetTasks; }

  // Uninitialised memory for this call's launches.
  template <class T>
  T* scratch(Index count) {
    return static_cast<T*>(context_.allocate(count * sizeof(T)));
  }

  // The GPU handles denormals at full speed, so the last argument means nothing here.
  template <class Job>
  void run(const Job& job, Index tasks, RegionSizes sizes = {}, bool = false) {
    if (tasks == 0) return;
    const Index processors = attribute(cudaDevAttrMultiProcessorCount);
    const std::size_t most_shared = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    Placement placement = place(sizes, most_shared, divide_up(tasks, processors));
    const Index blocks = smaller(tasks, processors * kBlocksPerProcessor * (placement.spill_bytes ? 1 : 64));
    if (placement.spill_bytes) placement.spill = scratch<char>(blocks * placement.spill_bytes);
    // Always the maximum: another thread may be launching this kernel with another size.
    check(cudaFuncSetAttribute(run_tasks<Job>, cudaFuncAttributeMaxDynamicSharedMemorySize, int(most_shared)),
          "reserve shared memory");
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(unsigned(blocks));
    config.blockDim = dim3(kBlockThreads);
    config.dynamicSmemBytes = placement.shared_bytes;
    config.stream = reinterpret_cast<cudaStream_t>(context_.stream);
    check(cudaLaunchKernelEx(&config, run_tasks<Job>, job, tasks, placement), "launch a kernel");
  }

 private:
  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, context_.device), "query the device");
    return value;
  }

  static Placement place(RegionSizes sizes, std::size_t most_shared, Index tasks_per_processor) {
    // Share a processor among as many blocks as have work and can keep their hottest region in shared memory.
    const auto share_of = [&](Index blocks) {
      return most_shared / blocks - 1024;
    };  // less the driver's part
    Index blocks = smaller<Index>(tasks_per_processor, kBlocksPerProcessor);
    while (blocks > 1 && sizes.bytes[0] > share_of(blocks)) --blocks;
    const std::size_t budget = share_of(blocks);
    Placement placement = {};
    for (int r = 0; r < kRegions; ++r) {
      const std::size_t bytes = round_up(sizes.bytes[r], 16);
      placement.is_shared[r] = placement.shared_bytes + bytes <= budget;
      std::size_t& used = placement.is_shared[r] ? placement.shared_bytes : placement.spill_bytes;
      placement.offsets[r] = used;
      used += bytes;
    }
    return placement;
  }

  const Context& context_;
  int previous_device_ = 0;
};

}  // namespace anica
