#include "backends/gpu/function.h"

#include "support/hash.h"

namespace hotforge::gpu {
namespace {

/// A marked literal is the mark, the type, the bits, the literal and the mark again.
constexpr char kMark = '\x01';
constexpr size_t kTypeDigits = 2;
constexpr size_t kBitsDigits = 16;

}  // namespace

std::string as_size(std::string_view literal, ir::DType type, uint64_t bits) {
  return fmt::format("{0}{1:0{4}x}{2:0{5}x}{3}{0}", kMark, static_cast<int>(type), bits, literal, kTypeDigits,
                     kBitsDigits);
}

std::string as_size(int64_t number) {
  return as_size(fmt::to_string(number), std::abs(number) <= INT32_MAX ? ir::DType::I32 : ir::DType::I64, number);
}

FunctionPointer make_function(std::string_view stem, std::string text, std::vector<FunctionPointer> callees,
                              int64_t shared_bytes) {
  Function function{.name = fmt::format("{}_{:016x}", stem, Digest::of(text.data(), text.size()).low),
                    .callees = std::move(callees),
                    .shared_bytes = shared_bytes};
  text.replace(text.find('$'), 1, function.name);
  size_t copied = 0;
  for (size_t start = 0; (start = text.find(kMark, copied)) != std::string::npos;) {
    function.text.append(text, copied, start - copied);
    const auto number = [&](size_t at, size_t digits) { return std::stoull(text.substr(at, digits), nullptr, 16); };
    const size_t literal = start + 1 + kTypeDigits + kBitsDigits;
    const size_t end = text.find(kMark, literal);
    function.sizes.push_back({function.text.size(), end - literal,
                              static_cast<ir::DType>(number(start + 1, kTypeDigits)),
                              number(literal - kBitsDigits, kBitsDigits)});
    function.text.append(text, literal, end - literal);
    copied = end + 1;
  }
  function.text.append(text, copied);
  return std::make_shared<const Function>(std::move(function));
}

void Writer::write(std::string_view text) {
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(' ')));
    if (line.empty()) continue;
    if (line.starts_with('}')) --depth_;
    text_.append(2 * depth_, ' ').append(line).push_back('\n');
    if (line.ends_with('{')) ++depth_;
  }
}

void Writer::constants(std::initializer_list<std::pair<std::string_view, int64_t>> values) {
  for (const auto& [name, value] : values) line("const {} {} = {};", value <= INT32_MAX ? "i32" : "i64", name, value);
}

void Writer::sizes(std::initializer_list<std::pair<std::string_view, int64_t>> values) {
  for (const auto& [name, value] : values)
    line("const {} {} = {};", value <= INT32_MAX ? "i32" : "i64", name, as_size(value));
}

void Writer::open_thread_loop(std::string_view index_type, int64_t threads) {
  line(R"(#pragma unroll 1
          for ({0} first = begin; first < end; first += {1}) {{
            const {0} point = first + tid;
            if (point >= end) continue;)",
       index_type, threads);
}

const std::string& Writer::use(FunctionPointer callee) {
  const auto known = std::ranges::find(callees_, callee->name, &Function::name);
  return (known != callees_.end() ? *known : callees_.emplace_back(std::move(callee)))->name;
}

FunctionPointer Writer::finish(std::string_view stem, std::string_view head, int64_t shared_bytes) {
  return make_function(stem, fmt::format("{}{}}}\n", head, text_), std::move(callees_), shared_bytes);
}

std::string body_head(const std::vector<std::string>& buffers, std::string_view index_type) {
  std::string head = "DEVICE void $(";
  for (const std::string& buffer : buffers) head += buffer + ", ";
  return head + fmt::format("SHARED u8* smem, i32 tid, {0} begin, {0} end) {{\n", index_type);
}

std::vector<std::string> global_buffers(size_t count) {
  std::vector<std::string> buffers(count);
  for (size_t i = 0; i < count; ++i) buffers[i] = fmt::format("GLOBAL u8* b{}", i);
  return buffers;
}

}  // namespace hotforge::gpu
