#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace hotforge::onnx {

/// A whole file in memory of our own. A mapping would follow later changes to the file, and fault if it shrank.
class FileCopy : public std::enable_shared_from_this<FileCopy> {
 public:
  /// Throws unless it is a regular file that can be read, and that nobody writes meanwhile.
  FileCopy(const std::filesystem::path& path, int threads);

  std::string_view bytes() const { return {memory_.as<char>(), size_}; }
  /// Moves a part of `bytes()` down to a multiple of `alignment`, over the bytes before it. Returns its new place.
  const char* align(std::string_view part, int64_t alignment);
  /// A literal that lies there. Its pages go back to the system with it, unless another overlaps it.
  std::shared_ptr<const ir::Literal> lend(std::string_view part);
  /// Once the model has been read, frees all that was not lent.
  void finish_reading();

  /// Takes the last reference to a literal that was lent, and copies `other` into the room that this and earlier calls
  /// have made, if it fits. Touching new memory costs several times as much as that copy.
  std::shared_ptr<const ir::Literal> exchange(std::shared_ptr<const ir::Literal> lent,
                                              std::shared_ptr<const ir::Literal> other);
  /// Frees the room that is left.
  void finish_exchanging();

 private:
  std::shared_ptr<const ir::Literal> literal_at(std::string_view part);
  void add_room(const char* begin, const char* end);
  char* take_room(int64_t bytes);
  void release_pages(const char* begin, const char* end) const;

  Allocation memory_;
  size_t size_ = 0;
  std::vector<std::string_view> lent_;
  std::set<const char*> apart_;              ///< The starts of the lent parts that overlap no other.
  std::map<const char*, const char*> room_;  ///< From begin to end.
};

/// Throws if the bytes are what Git leaves in place of a large file.
void reject_lfs_pointer(std::string_view bytes, std::string_view name);

}  // namespace hotforge::onnx
