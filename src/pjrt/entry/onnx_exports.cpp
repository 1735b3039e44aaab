// What hotforge.onnx calls. All of it is private to the Python package.

#include <bit>

#include "onnx/model.h"
#include "onnx/operators.h"
#include "onnx/session.h"
#include "runtime/interrupt.h"
#include "support/thread_pool.h"

namespace {

namespace onnx = hotforge::onnx;
using hotforge::Error;
using hotforge::ErrorKind;

using hotforge::Dims;
using hotforge::length;

// A run's request and reply are lists of words, which Python packs and unpacks faster than structures. A value is
// kNothing, or kSequence with a count and the items, or a tensor: the number of its type, its rank and sizes, and then
// its address. In a reply, the address is followed by the owner to release; without one, it is an offset in the reply.
constexpr int64_t kSequence = -1;
constexpr int64_t kNothing = -2;
/// As in hotforge/onnx/_native.py. The words of a reply fill at most the first part, and small tensors the second.
constexpr int64_t kReplyWords = 128;
constexpr int64_t kReplyBytes = 4096;

using PortVisitor = void (*)(int32_t list, const char* name, int64_t name_size, const char* type, int64_t rank,
                             const int64_t* sizes, const char* const* size_names, int64_t key_count,
                             const int64_t* keys);
using TextVisitor = void (*)(int32_t list, const char* text, int64_t size);

thread_local std::string last_message;

/// Returns 0, or the kind of the error, whose message lasts until this thread's next one.
template <class Body>
int32_t guarded(Body body) noexcept {
  ErrorKind kind = ErrorKind::OutOfMemory;
  try {
    try {
      body();
      return 0;
    } catch (const Error& error) {
      kind = error.kind();
      last_message = error.what();
    }
  } catch (const std::bad_alloc&) {
    last_message = "out of memory";
  } catch (const std::exception& error) {
    kind = ErrorKind::Internal;
    last_message = error.what();
  }
  return static_cast<int32_t>(kind);
}

void describe(int32_t list, const onnx::Port& port, PortVisitor visit) {
  hotforge::Dims sizes;
  std::vector<const char*> names;
  for (size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
    sizes.push_back((*port.shape)[axis].size);
    names.push_back((*port.shape)[axis].name.c_str());
  }
  visit(list, port.name.data(), length(port.name), onnx::describe_type(port).c_str(), length(sizes), sizes.data(),
        names.data(), length(port.keys), port.keys.data());
}

onnx::Input read_value(const int64_t*& word, std::string_view name) {
  onnx::Input input{.name = name, .is_sequence = *word == kSequence};
  const int64_t type = *word++;
  const int64_t count = *word++;
  if (input.is_sequence) {
    for (int64_t i = 0; i < count; ++i) input.items.push_back(read_value(word, name));
    return input;
  }
  input.type = {onnx::dtype_numbered(type).value(), {word, word + count}};
  word += count;
  input.data = std::bit_cast<const void*>(*word++);
  return input;
}

class Reply {
 public:
  explicit Reply(int64_t* buffer) : buffer_(buffer) {}

  void add(onnx::Output output) {
    if (output.form == onnx::Output::Form::Nothing) return words_.push_back(kNothing);
    if (output.form == onnx::Output::Form::Sequence) {
      words_.insert(words_.end(), {kSequence, length(output.items)});
      for (onnx::Output& item : output.items) add(std::move(item));
      return;
    }
    words_.insert(words_.end(), {onnx::number_of(output.type.dtype), output.type.rank()});
    hotforge::append(words_, output.type.dims);
    const int64_t bytes = output.type.bytes();
    if (bytes > kReplyBytes - used_) return hand_over(std::move(output.memory));
    std::copy_n(output.memory.data(), bytes, reinterpret_cast<std::byte*>(buffer_) + used_);
    words_.insert(words_.end(), {used_, 0});
    used_ += hotforge::round_up(bytes, 16);
  }

  /// The first word is the number of the others. If they are too many, an address and an owner follow in their place.
  void send() {
    buffer_[0] = length(words_);
    if (length(words_) >= kReplyWords) {
      hotforge::Allocation list(length(words_) * static_cast<int64_t>(sizeof(int64_t)));
      std::ranges::copy(words_, list.as<int64_t>());
      words_.clear();
      hand_over(std::move(list));
    }
    std::ranges::copy(words_, buffer_ + 1);
    for (auto& owner : owners_) std::ignore = owner.release();
  }

 private:
  void hand_over(hotforge::Allocation memory) {
    const auto& owner = owners_.emplace_back(std::make_unique<hotforge::Allocation>(std::move(memory)));
    words_.insert(words_.end(), {std::bit_cast<int64_t>(owner->data()), std::bit_cast<int64_t>(owner.get())});
  }

  int64_t* buffer_;
  hotforge::SmallVector<int64_t, kReplyWords> words_;
  int64_t used_ = kReplyWords * sizeof(int64_t);
  std::vector<std::unique_ptr<hotforge::Allocation>> owners_;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* hotforge_python_onnx_message() { return last_message.c_str(); }

/// `source` is a path, or the model itself. With 0 threads, the environment decides.
int32_t hotforge_python_onnx_load(const char* source, int64_t size, bool is_path, int64_t threads,
                                  onnx::Session** out) {
  return guarded([&] {
    auto options = hotforge::runtime::Options::from_environment();
    hotforge::require(threads >= 0 && threads <= hotforge::kMaxThreads,
                      "intra_op_num_threads is {}, and should be from 0 to {}", threads, hotforge::kMaxThreads);
    if (threads > 0) options.threads = static_cast<int>(threads);
    constexpr auto kUse = onnx::Session::Use::OnlyRuns;
    const std::string_view bytes(source, size);
    *out = (is_path ? onnx::Session::from_file(bytes, options, kUse) : onnx::Session::from_bytes(bytes, options, kUse))
               .release();
  });
}

void hotforge_python_onnx_free(const onnx::Session* session) { delete session; }

/// The lists are the inputs, the optional inputs and the outputs.
int32_t hotforge_python_onnx_ports(const onnx::Session* session, PortVisitor visit) {
  return guarded([&] {
    int32_t list = 0;
    for (const auto* ports : {&session->inputs(), &session->optional_inputs(), &session->outputs()}) {
      for (const onnx::Port& port : *ports) describe(list, port, visit);
      ++list;
    }
  });
}

/// The lists are the strings by their codes, and then the names and values in turn of the description and the metadata.
int32_t hotforge_python_onnx_texts(const onnx::Session* session, TextVisitor visit) {
  return guarded([&] {
    const onnx::Model& model = session->model();
    for (const std::string& text : model.strings.texts) visit(0, text.data(), length(text));
    int32_t list = 1;
    for (const onnx::Properties* properties : {&model.description, &model.metadata}) {
      for (const auto& [name, value] : *properties) {
        visit(list, name.data(), length(name));
        visit(list, value.data(), length(value));
      }
      ++list;
    }
  });
}

/// The request has the address of a flag that ends the run, or 0; the number of outputs, and their positions; the
/// number of inputs, and for each its position, with the optional ones last, and its value.
int32_t hotforge_python_onnx_run(const onnx::Session* session, const int64_t* word, int64_t* buffer) {
  return guarded([&] {
    std::optional<hotforge::runtime::Cancellation> cancellation;
    if (const auto* flag = std::bit_cast<const std::atomic<int32_t>*>(*word++)) cancellation.emplace(*flag);
    const Dims wanted(word + 1, word + 1 + *word);
    word += 1 + *word;
    std::vector<onnx::Input> inputs(*word++);
    for (onnx::Input& input : inputs) {
      const int64_t position = *word++;
      const int64_t required = length(session->inputs());
      input = read_value(
          word,
          (position < required ? session->inputs()[position] : session->optional_inputs()[position - required]).name);
    }
    Reply reply(buffer);
    for (onnx::Output& output : session->run(inputs, wanted)) reply.add(std::move(output));
    reply.send();
  });
}

void hotforge_python_onnx_release(const hotforge::Allocation* memory) { delete memory; }

int32_t hotforge_python_onnx_operators(void (*visit)(const char* name)) {
  return guarded([&] {
    for (const std::string_view name : onnx::operator_names()) visit(std::string(name).c_str());
  });
}
}
#pragma GCC visibility pop
