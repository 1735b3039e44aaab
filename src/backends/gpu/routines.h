#pragma once

#include "backends/gpu/function.h"
#include "kernel/device_routine.h"

/// The source of the device routines. Each needs a block of kBlockThreads.
namespace hotforge::gpu {

/// What becomes of a product's elements. The function's buffers follow the product's own three.
struct Epilogue {
  FunctionPointer function;
  size_t buffers = 0;
  int64_t count = 1;  ///< The elements that one call takes.
  bool stores_product = true;
};

Body emit_routine(const kernel::TiledProduct& product, const Epilogue& epilogue = {});
Body emit_routine(const kernel::TiledTranspose& transpose);
Body emit_routine(const kernel::RunningFold& scan);
Body emit_routine(const kernel::SortPass& pass);
Body emit_routine(const kernel::Substitution& solve);

/// To buffer 0 from buffer 1. Both addresses and the length are multiples of `word_bytes`.
Body emit_copy(int64_t bytes, int64_t word_bytes, int64_t threads);

/// Opens a function whose elements are T, and whose indices are I or, if unsigned, U. Returns the name of I.
std::string_view write_types(Writer& out, std::string_view element, double bound);

/// Where element `index` of a walk over `axes` is, as an expression.
std::string offset_text(const ir::Axes& axes, std::string_view index);

/// A bound on the offsets of a walk over `axes`, and on its length.
double reach(const ir::Axes& axes);

}  // namespace hotforge::gpu
