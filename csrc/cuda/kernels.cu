// The core's kernels, compiled for the GPU.
#include "core/channel_mlp.cpp"
#include "core/linear.cpp"
#include "core/resample.cpp"
#include "core/run_network.cpp"
#include "core/train.cpp"
