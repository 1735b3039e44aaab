#include "onnx/stage_cache.h"

#include <unordered_set>

#include "onnx/model.h"
#include "support/fork_safe_mutex.h"
#include "support/function_ref.h"

namespace hotforge::onnx {
namespace {

/// About what onnxruntime grows by when it sees a few hundred lengths.
constexpr int64_t kSpareBytes = 64 << 20;
/// A decoder adds a stage or two with each token, and they are cheap to make again.
constexpr int64_t kSpareStages = 1024;
/// A smaller constant counts for each stage that has it, which saves looking it up.
constexpr int64_t kLeastSharedBytes = 4096;

/// What an executable takes beyond its own estimate, measured on 11,000 small ones.
constexpr int64_t kExecutableBytes = 16 << 10;

/// One for all caches, since it must outlive them.
ForkSafeMutex& mutex() {
  static auto* instance = new ForkSafeMutex;
  return *instance;
}

int64_t own_bytes(const Stage& stage) {
  return static_cast<int64_t>(sizeof(Stage) + stage.types.size() * (sizeof(ir::Type) + sizeof(Handover))) +
         (stage.code ? kExecutableBytes + stage.code->bytes() : 0);
}

/// The constants that are paid for already.
class Held {
 public:
  explicit Held(const Model& model) {
    for (const auto& [name, tensor] : model.graph.initializers) literals_.insert(tensor.data.get());
  }

  /// What keeping the stage would add.
  int64_t price(const Stage& stage) const {
    int64_t bytes = own_bytes(stage);
    for_each_constant(stage, [&](const kernel::Storage& constant) {
      if (literals_.contains(constant.literal.get())) bytes -= constant.bytes;
    });
    return bytes;
  }

  void add(const Stage& stage) {
    for_each_constant(stage, [&](const kernel::Storage& constant) { literals_.insert(constant.literal.get()); });
  }

 private:
  static void for_each_constant(const Stage& stage, FunctionRef<void(const kernel::Storage&)> visit) {
    if (!stage.code) return;
    for (const kernel::Storage& storage : stage.code->plan().storages) {
      if (storage.kind == kernel::Storage::Kind::Constant && storage.bytes >= kLeastSharedBytes) visit(storage);
    }
  }

  std::unordered_set<const ir::Literal*> literals_;
};

}  // namespace

StagePointer StageCache::find(Digest key) {
  const std::lock_guard lock(mutex());
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->second;
}

StagePointer StageCache::insert(Digest key, Stage stage) {
  // Declared before the lock: destroying an executable takes other locks.
  Entries fresh = {{key, std::make_shared<const Stage>(std::move(stage))}};
  const std::lock_guard lock(mutex());
  const auto [entry, is_new] = index_.try_emplace(key, fresh.begin());
  added_bytes_ += own_bytes(*entry->second->second);
  if (is_new) entries_.splice(entries_.begin(), fresh);
  return entry->second->second;
}

void StageCache::trim(const Model& model, std::span<const StagePointer> run) {
  {
    // A trim visits every entry, which is too slow to do on each trip of a loop that grows.
    const std::lock_guard lock(mutex());
    if (added_bytes_ < kSpareBytes / 4) return;
    added_bytes_ = 0;
  }
  Held held(model);
  std::unordered_set<const Stage*> needed;
  for (const StagePointer& stage : run) {
    needed.insert(stage.get());
    held.add(*stage);
  }
  int64_t room = kSpareBytes;
  int64_t spare_stages = kSpareStages;
  bool has_second_form = false;
  Entries evicted;
  const std::lock_guard lock(mutex());
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (needed.contains(entry->second.get())) continue;
    const int64_t price = held.price(*entry->second);
    // A decoder prepares its weights in one form for a prompt and in another for a token, and uses both in turn.
    if (price > kSpareBytes / 2 && !has_second_form) {
      has_second_form = true;
    } else if (price <= room && spare_stages-- > 0) {
      room -= price;
    } else {
      index_.erase(entry->first);
      evicted.splice(evicted.end(), entries_, entry);
      continue;
    }
    held.add(*entry->second);
  }
}

}  // namespace hotforge::onnx
