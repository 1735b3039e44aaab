#pragma once

#include "backends/gpu/dialect.h"
#include "backends/gpu/function.h"

/// The source of the device routines. Each needs a block of kBlockThreads.
namespace hotforge::gpu {

/// What becomes of a product's elements. The function's buffers follow the product's own three.
struct Epilogue {
  FunctionPointer function;
  size_t buffers = 0;
  int64_t count = 1;  ///< The elements that one call takes.
  bool stores_product = true;
};

/// Where a routine runs.
struct Site {
  const Target& target;
  Dims alignments;  ///< Of its buffers, in bytes.
};

Body emit_routine(const kernel::TiledProduct& product, const Site& site, const Epilogue& epilogue = {});
Body emit_routine(const kernel::Attention& work, const Site& site);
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

/// The same for an operand of a product, and the `batch` in scope.
std::string offset_text(const kernel::TiledProduct::Operand& x, std::string_view free, std::string_view depth);

/// A type of 1 to 16 bytes.
std::string_view word_type(int64_t bytes);

/// A bound on the offsets of a walk over `axes`, and on its length.
double reach(const ir::Axes& axes);
double reach(const kernel::TiledProduct::Operand& x);

}  // namespace hotforge::gpu
