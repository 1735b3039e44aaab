#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

namespace hotforge {

/// A mutex that fork() takes first, so that the child finds it unlocked and its data whole.
/// Instances must live until the process ends.
class ForkSafeMutex : public std::mutex {
 public:
  /// A thread may take a Leaf mutex while it holds the Outer one, and nest in no other way.
  enum class Level : uint8_t { Outer, Leaf };

  /// `in_child` runs in a forked child, before the mutex is released.
  explicit ForkSafeMutex(Level level = Level::Leaf, std::function<void()> in_child = {});
};

}  // namespace hotforge
