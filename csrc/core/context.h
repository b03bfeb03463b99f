// Where a call runs.
#pragma once

#include <functional>

#include "core/common.h"

namespace anica {

struct Context {
  int threads;                                 // CPU
  int device;                                  // CUDA
  std::uintptr_t stream;                       // CUDA
  std::function<void*(std::size_t)> allocate;  // device memory that lasts until the call returns
};

}  // namespace anica
