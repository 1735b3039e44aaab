// One library stands in for the CUDA driver, NVRTC and cuBLASLt. It compiles CUDA source for the host and emulates it,
// and ends the process on anything that NVIDIA's documents forbid. Its settings are environment variables:
//   ARCHITECTURE   of the GPU (86)
//   LOG            write each call to standard output, and run no kernel
//   FAIL           a function that is to fail
//   PLANT, WITH    text in the source, and a fault to put in its place
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "drivers/cuda_abi.h"

namespace stand_in {

using namespace hotforge::drivers::cuda;

void expect(bool holds, const char* rule);
void expect_context();
void expect_on_device(const void* address, size_t bytes);
bool fails(const char* function);
void log(const std::string& line);
int architecture();

/// Runs the work now, unless the stream is recording.
void enqueue(Handle stream, std::function<void()> work);

/// The value of an element of one of cuBLAS's types, and the nearest element to a value.
double decode(int type, const void* element);
void encode(int type, double value, void* element);

struct Kernel {
  std::string name;
  size_t parameters = 0;
  unsigned most_threads = 0;
  unsigned most_shared_bytes = kUnaskedSharedBytes;
  void (*entry)(void* const*) = nullptr;
};

/// Null if the source has no such kernel. Its entry is set by the next `compile_kernels`.
Kernel* declare_kernel(const std::string& source, const std::string& name);
void compile_kernels();

constexpr int kWarp = 32;
constexpr size_t kMostShared = 227 << 10;

/// The threads of a block run one at a time, each until it has to wait for others.
void run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, size_t shared_bytes, void* const* arguments);

/// Waits until all lanes of the warp have come with the same `instruction`. One then acts on the data of them all.
void meet_in_warp(const void* instruction, const void* data, void (*act)(std::span<const void* const, kWarp>));

/// The shared memory at an address, which must be inside the block's and aligned to `bytes`.
void* shared_at(uint32_t address, size_t bytes);

/// Checks that the running thread has no copy under way, when it ends.
void expect_no_copies();

}  // namespace stand_in
