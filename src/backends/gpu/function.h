#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/type.h"

namespace hotforge::gpu {

struct Function;
using FunctionPointer = std::shared_ptr<const Function>;

/// A literal in a function's text that may follow from the sizes of arrays, and that no compiler needs to know.
struct Size {
  size_t at;
  size_t length;
  ir::DType type;
  uint64_t bits;
};

/// Marks a literal as a Size, in text that goes to a Writer.
std::string as_size(std::string_view literal, ir::DType type, uint64_t bits);
/// The same for a plain number.
std::string as_size(int64_t number);

/// Kernels reserve shared memory in steps of this, so that nearby sizes can have one kernel.
constexpr int64_t kSharedStep = 1024;

/// A function in source form. Its name holds a digest of its text, so equal names are equal functions.
struct Function {
  std::string name;
  std::string text;
  std::vector<FunctionPointer> callees;
  int64_t shared_bytes = 0;  ///< Of a kernel: the most that a launch gives it.
  bool is_given = false;     ///< `text` is a complete source file from the user.
  std::vector<Size> sizes;
};

/// `$` in the text stands for the name, which starts with `stem`.
FunctionPointer make_function(std::string_view stem, std::string text, std::vector<FunctionPointer> callees,
                              int64_t shared_bytes);

/// Writes one function, indenting by its braces.
class Writer {
 public:
  /// `text` may hold several lines.
  void write(std::string_view text);

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    write(fmt::format(format, std::forward<Args>(args)...));
  }

  /// Defines named integers for the text that follows.
  void constants(std::initializer_list<std::pair<std::string_view, int64_t>> values);
  /// The same for those that are Sizes.
  void sizes(std::initializer_list<std::pair<std::string_view, int64_t>> values);

  /// Opens a loop in which each thread gets its own values of `point`. All threads make the same number of trips, so a
  /// compiler sees when there is only one.
  void open_thread_loop(std::string_view index_type, int64_t threads);

  /// The name to call it by.
  const std::string& use(FunctionPointer callee);

  /// Closes the function, which `head` opens, as `make_function` does.
  FunctionPointer finish(std::string_view stem, std::string_view head, int64_t shared_bytes = 0);

 private:
  std::string text_;
  size_t depth_ = 1;
  std::vector<FunctionPointer> callees_;
};

/// Work that the threads of one block do together, on any part of [0, extent). It is called as
/// `name(buffers..., smem, tid, begin, end)` by all of them.
struct Body {
  FunctionPointer function;
  int64_t extent = 1;
  int64_t grain = 1;  ///< The part that keeps one block busy.
  int64_t shared_bytes = 0;
  /// How many waits for memory, one after another, a block needs for one grain.
  int64_t depth = 1;
  /// How many blocks should fit on one processor at once, which limits their registers.
  int64_t resident_blocks = 1;

  int64_t blocks() const { return ceil_div(extent, grain); }
};

/// The head of a Body's function, for Writer::finish.
std::string body_head(const std::vector<std::string>& buffers, std::string_view index_type);

/// `GLOBAL u8* b0` and so on.
std::vector<std::string> global_buffers(size_t count);

/// The narrowest type that surely holds indices up to `bound`.
constexpr std::string_view index_type(double bound) { return bound < 0x1p30 ? "i32" : "i64"; }

}  // namespace hotforge::gpu
