#include <cstring>
#include <deque>
#include <future>
#include <map>

#include "ir/normalise.h"
#include "library/ffi.h"
#include "library/foreign.h"
#include "library/lapack.h"
#include "library/sparse_product.h"
#include "support/fork_safe_mutex.h"
#include "support/thread_pool.h"

namespace hotforge::library {
namespace ffi {

struct Status {
  std::string message;
  int32_t code;
};

struct Future {
  std::promise<Status*> promise;
  std::future<Status*> outcome = promise.get_future();
};

/// The state of one call site, by the stage that set it.
struct Context {
  std::array<std::shared_ptr<void>, 4> states;
  kernel::Execution execution;
};

namespace {

struct Registry {
  ForkSafeMutex mutex;
  /// JAX's dce_sink only keeps its operands alive.
  std::map<std::string, Handlers, std::less<>> targets{{"dce_sink", {}}};
  std::map<std::string, RoutineFactory, std::less<>> routines;
  std::map<int64_t, void (*)(void*)> deleters;
};

Registry& registry() {
  static auto* instance = new Registry;
  return *instance;
}

std::optional<Handlers> find_target(std::string_view name) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().targets.find(name);
  return found != registry().targets.end() ? std::optional(found->second) : std::nullopt;
}

RoutineFactory find_routine(std::string_view name) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().routines.find(name);
  return found != registry().routines.end() ? found->second : nullptr;
}

Status* unavailable(const char* what) {
  return new Status{fmt::format("{} is not available on hotforge", what), static_cast<int32_t>(ErrorKind::Unsupported)};
}

void read_status(ReadStatus* args) {
  args->message = args->status->message.c_str();
  if (args->header.size > offsetof(ReadStatus, code)) args->code = args->status->code;
}

void get_logical_device(GetLogicalDevice& args) {
  const kernel::Execution& execution = args.context->execution;
  args.replica = execution.replica;
  args.partition = execution.partition;
  args.replicas = execution.replicas;
  args.partitions = execution.partitions;
}

constexpr Attributes kNoOptions{};

Status* set_state(State* args) {
  const std::lock_guard lock(registry().mutex);
  void (*deleter)(void*) = registry().deleters[*args->type];
  args->context->states[static_cast<int>(args->stage) & 3].reset(
      args->state, deleter != nullptr ? deleter : [](void*) {});
  return nullptr;
}

/// Adapts a function that cannot fail.
template <auto kFunction, class Args>
Status* succeed(Args* args) {
  kFunction(*args);
  return nullptr;
}

// A target gets no threads of hotforge's: what it schedules runs at once.
const Api kApi = {
    .create_status = [](CreateStatus* args) { return new Status{args->message, args->code}; },
    .status_message = read_status,
    .destroy_status = [](ReadStatus* args) { delete args->status; },
    .register_handler =
        succeed<[](RegisterHandler& args) { register_target({args.name.data, args.name.size}, args.handlers); }>,
    .get_stream = [](void*) { return unavailable("a GPU stream"); },
    .register_type = succeed<[](RegisterType& args) { register_type(*args.id, args.info); }>,
    .get_user_data = [](void*) { return unavailable("user data"); },
    .set_state = set_state,
    .get_state =
        succeed<[](State& args) { args.state = args.context->states[static_cast<int>(args.stage) & 3].get(); }>,
    .allocate = succeed<[](Allocate& args) {
      args.data = std::aligned_alloc(std::max<size_t>(args.alignment, kAlignment), args.size);
    }>,
    .free = succeed<[](Free& args) { std::free(args.data); }>,
    .schedule = succeed<[](Schedule& args) { args.task(args.data); }>,
    .count_threads = succeed<[](CountThreads& args) { *args.threads = 1; }>,
    .create_future = succeed<[](SetFuture& args) { args.future = new Future; }>,
    .set_future_available =
        succeed<[](SetFuture& args) { std::promise<Status*>(std::move(args.future->promise)).set_value(nullptr); }>,
    .set_future_error =
        succeed<[](SetFuture& args) { std::promise<Status*>(std::move(args.future->promise)).set_value(args.status); }>,
    .get_run_id = succeed<[](GetNumber<int64_t>& args) { args.value = args.context->execution.run; }>,
    .get_device_ordinal =
        succeed<[](GetNumber<int32_t>& args) { args.value = args.context->execution.device_ordinal; }>,
    .find_extension = succeed<[](FindExtension& args) { args.extension = nullptr; }>,
    .get_options = succeed<[](GetOptions& args) { args.options = &kNoOptions; }>,
    .get_logical_device = succeed<get_logical_device>,
};

/// A dictionary of attributes in the form that a handler reads.
class AttributeTable {
 public:
  explicit AttributeTable(const ir::CallAttribute& dictionary) {
    using Kind = ir::CallAttribute::Kind;
    for (const ir::CallAttribute& member : dictionary.members) {
      names_.push_back(&strings_.emplace_back(Bytes{member.name.data(), member.name.size()}));
      switch (member.kind) {
        case Kind::Scalar:
          add(AttributeKind::Scalar,
              &scalars_.emplace_back(Scalar{ir::xla_type_code(member.dtype), member.bytes.data()}));
          break;
        case Kind::Array:
          add(AttributeKind::Array,
              &arrays_.emplace_back(Array{ir::xla_type_code(member.dtype),
                                          member.bytes.size() / ir::byte_size(member.dtype), member.bytes.data()}));
          break;
        case Kind::String:
          add(AttributeKind::String, &strings_.emplace_back(Bytes{member.bytes.data(), member.bytes.size()}));
          break;
        case Kind::Dictionary:
          add(AttributeKind::Dictionary, &nested_.emplace_back(std::make_unique<AttributeTable>(member))->view);
          break;
      }
    }
    view = {.size = length(items_), .kinds = kinds_.data(), .names = names_.data(), .items = items_.data()};
  }

  Attributes view{};

 private:
  void add(AttributeKind kind, const void* item) {
    kinds_.push_back(kind);
    items_.push_back(item);
  }

  std::vector<AttributeKind> kinds_;
  std::vector<const Bytes*> names_;
  std::vector<const void*> items_;
  std::deque<Bytes> strings_;
  std::deque<Scalar> scalars_;
  std::deque<Array> arrays_;
  std::vector<std::unique_ptr<AttributeTable>> nested_;
};

class ForeignCall : public kernel::Routine {
 public:
  ForeignCall(const Handlers& handlers, std::shared_ptr<const ir::CallTarget> target, std::vector<ir::Type> operands,
              const std::vector<ir::Type>& results)
      : target_(std::move(target)),
        operand_count_(length(operands)),
        types_(std::move(operands)),
        attributes_(target_->config),
        handlers_(handlers) {
    append(types_, results);
    kinds_.resize(types_.size(), kBufferKind);
    batch_rank_ = find_batch_rank();
    call(handlers_.instantiate, Stage::Instantiate, nullptr, instance_);
  }

  void run(void* const* buffers, int64_t, int64_t, const kernel::CallContext& caller) const override {
    Context context{instance_.states, caller.host != nullptr ? caller.host->execution() : kernel::Execution{}};
    call(handlers_.prepare, Stage::Prepare, buffers, context);
    call(handlers_.initialize, Stage::Initialize, buffers, context);
    if (const int64_t shares = shares_of_batch(caller.threads); shares > 1) {
      const int64_t batch = product(sublist(types_[0].dims, 0, batch_rank_));
      parallel_for(caller.threads, shares, [&](int64_t share) {
        call(handlers_.execute, Stage::Execute, buffers, context, batch * share / shares, batch * (share + 1) / shares);
      });
    } else {
      call(handlers_.execute, Stage::Execute, buffers, context);
    }
    for (int64_t i = operand_count_; i < length(types_); ++i)
      ir::normalise(types_[i].dtype, std::span(static_cast<uint8_t*>(buffers[i]), types_[i].bytes()));
  }

 private:
  /// The leading axes that all arrays of a call to LAPACK share. Large matrices are left to LAPACK's own threads.
  int64_t find_batch_rank() const {
    constexpr int64_t kLargestShared = 128;
    if (!target_->name.starts_with("lapack_") || operand_count_ == 0) return 0;
    const ir::Type& matrices = *std::ranges::max_element(std::span(types_).first(operand_count_), {}, &ir::Type::rank);
    const int64_t rank = matrices.rank() - 2;
    const auto has_batch = [&](const ir::Type& type) {
      return type.rank() >= rank && sublist(type.dims, 0, rank) == sublist(matrices.dims, 0, rank);
    };
    return rank > 0 && std::min(matrices.dims[rank], matrices.dims.back()) <= kLargestShared &&
                   std::ranges::all_of(types_, has_batch)
               ? rank
               : 0;
  }

  /// Some tens of microseconds of work each.
  int64_t shares_of_batch(int threads) const {
    constexpr int64_t kLeastElements = 1024;
    if (batch_rank_ == 0 || threads == 1) return 1;
    return std::min({product(sublist(types_[0].dims, 0, batch_rank_)), types_[0].elements() / kLeastElements,
                     4 * int64_t{threads}});
  }

  /// For the members of a batch from `begin` up to `end`, if that is any.
  void call(Handler* handler, Stage stage, void* const* data, Context& context, int64_t begin = 0,
            int64_t end = 0) const {
    if (handler == nullptr) return;
    SmallVector<Dims, 8> shared_dims(end > begin ? types_.size() : 0);
    SmallVector<Buffer, 8> buffers(types_.size());
    SmallVector<Buffer*, 8> items;
    for (size_t i = 0; i < types_.size(); ++i) {
      const bool is_token = contains(target_->tokens, static_cast<int64_t>(i));
      buffers[i] = {.dtype = is_token ? kTokenType : ir::xla_type_code(types_[i].dtype),
                    .data = data != nullptr ? data[i] : nullptr,
                    .rank = is_token ? 0 : types_[i].rank(),
                    .dims = types_[i].dims.data()};
      if (end > begin) {
        const ir::Type member{types_[i].dtype, sublist(types_[i].dims, batch_rank_, types_[i].rank())};
        shared_dims[i] = join({end - begin}, Dims(batch_rank_ - 1, 1), member.dims);
        buffers[i].dims = shared_dims[i].data();
        buffers[i].data = static_cast<std::byte*>(buffers[i].data) + begin * member.bytes();
      }
      items.push_back(&buffers[i]);
    }
    CallFrame frame{.api = &kApi,
                    .context = &context,
                    .stage = stage,
                    .arguments = {.size = operand_count_, .kinds = kinds_.data(), .items = items.data()},
                    .results = {.size = length(types_) - operand_count_,
                                .kinds = kinds_.data(),
                                .items = items.data() + operand_count_},
                    .attributes = attributes_.view};
    const FloatMode mode(FloatMode::Subnormals::Keep);
    std::unique_ptr<Status> status(handler(&frame));
    if (const std::unique_ptr<Future> future(frame.future); future && !status) status.reset(future->outcome.get());
    if (status) throw Error(static_cast<ErrorKind>(status->code), status->message);
  }

  std::shared_ptr<const ir::CallTarget> target_;
  int64_t operand_count_;
  std::vector<ir::Type> types_;
  int64_t batch_rank_ = 0;
  std::vector<int32_t> kinds_;
  AttributeTable attributes_;
  Handlers handlers_;
  Context instance_;
};

}  // namespace

void register_target(std::string_view name, const Handlers& handlers) {
  const std::lock_guard lock(registry().mutex);
  registry().targets[std::string(name)] = handlers;
}

void register_routine(std::string_view name, RoutineFactory factory) {
  const std::lock_guard lock(registry().mutex);
  registry().routines[std::string(name)] = std::move(factory);
}

void register_type(int64_t& id, const TypeInfo* info) {
  // XLA, which may share these types, numbers its own from 1.
  constexpr int64_t kFirstId = int64_t{1} << 32;
  const std::lock_guard lock(registry().mutex);
  if (id == 0) id = kFirstId + length(registry().deleters);
  registry().deleters[id] = info != nullptr ? info->deleter : nullptr;
}

}  // namespace ffi

namespace {

/// Its operands are the data, if it sends, and a token; its results the data, if it receives, and a token.
class HostTransfer : public kernel::Routine {
 public:
  HostTransfer(const ir::CallTarget& target, const std::vector<ir::Type>& operands,
               const std::vector<ir::Type>& results)
      : sends_(target.name == "hotforge.send") {
    const auto& members = target.config.members;
    require(members.size() == 1 && members[0].bytes.size() == sizeof(channel_), "a transfer needs its channel");
    if (operands.size() != (sends_ ? 2 : 1) || results.size() != (sends_ ? 1 : 2))
      unsupported("a transfer of several arrays");
    std::memcpy(&channel_, members[0].bytes.data(), sizeof(channel_));
    type_ = (sends_ ? operands : results)[0];
  }

  void run(void* const* buffers, int64_t, int64_t, const kernel::CallContext& context) const override {
    if (context.host == nullptr) fail("the caller gave no callback for channel {}", channel_);
    const FloatMode mode(FloatMode::Subnormals::Keep);
    const std::span data(static_cast<std::byte*>(buffers[sends_ ? 0 : 1]), type_.bytes());
    if (sends_) return context.host->send(channel_, data);
    context.host->receive(channel_, data);
    ir::normalise(type_.dtype, std::span(static_cast<uint8_t*>(buffers[1]), data.size()));
  }

 private:
  bool sends_;
  int64_t channel_ = 0;
  ir::Type type_;
};

/// Its operand says whether the op that it is named after made a NaN.
class NanCheck : public kernel::Routine {
 public:
  NanCheck(const ir::CallTarget& target, const std::vector<ir::Type>& operands, const std::vector<ir::Type>& results) {
    require(operands == std::vector{ir::Type{}} && results.empty() && target.config.members.size() == 1,
            "a check takes a boolean and the name of an op");
    op_ = target.config.members[0].bytes;
  }

  void run(void* const* buffers, int64_t, int64_t, const kernel::CallContext&) const override {
    if (*static_cast<const uint8_t*>(buffers[0]) != 0)
      throw Error(ErrorKind::FailedPrecondition, fmt::format("{} made a NaN", op_));
  }

 private:
  std::string op_;
};

}  // namespace

RoutinePointer make_foreign_call(const kernel::ForeignCall& call) {
  const auto& [target, operands, results] = call;
  if (call.is_transfer()) return std::make_unique<HostTransfer>(*target, operands, results);
  if (target->name == "hotforge.check_nan") return std::make_unique<NanCheck>(*target, operands, results);
  if (const ffi::RoutineFactory factory = ffi::find_routine(target->name)) return factory(operands, results);
  if (RoutinePointer routine = make_sparse_product(call)) return routine;
  if (const std::optional<ffi::Handlers> handlers = ffi::find_target(target->name)) {
    return std::make_unique<ffi::ForeignCall>(*handlers, target, operands, results);
  }
  if (RoutinePointer routine = make_lapack_call(*target, operands, results)) return routine;
  unsupported("no target named {} is registered", target->name);
}

}  // namespace hotforge::library
