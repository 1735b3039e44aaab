// Reads kernel IR. The text may have been edited by hand, so all that a back end relies on is checked, but for
// addresses that depend on data.

#include <charconv>
#include <map>
#include <ranges>

#include "kernel/builder.h"

namespace hotforge::kernel {
namespace {

template <class Number>
std::optional<Number> number_in(std::string_view text, auto... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

/// One line, as words and single marks.
class Words {
 public:
  explicit Words(std::string_view line) {
    constexpr std::string_view kSpaces = " \t\r";
    for (size_t at = 0; (at = line.find_first_not_of(kSpaces, at)) != line.npos; at += words_.back().size()) {
      const size_t end = std::min(line.find_first_of(" \t\r:=[]*", at), line.find("..", at));
      words_.push_back(line.substr(at, end > at ? end - at : line[at] == '.' ? 2 : 1));
    }
  }

  std::string_view peek(size_t ahead = 0) const { return next_ + ahead < words_.size() ? words_[next_ + ahead] : ""; }

  std::string_view take() {
    require(!peek().empty(), "the line ends too early");
    return words_[next_++];
  }

  bool accept(std::string_view word) { return peek() == word && ++next_ > 0; }
  void expect(std::string_view word) { require(accept(word), "expected '{}', and found '{}'", word, peek()); }

  /// Small enough that sums of products of a few cannot overflow unnoticed.
  int64_t integer() {
    const std::string_view word = take();
    const auto value = number_in<int64_t>(word);
    require(value && *value > -(int64_t{1} << 58) && *value < int64_t{1} << 58, "'{}' is not a size", word);
    return *value;
  }

  /// The number in a name such as r7 or b0.
  std::optional<int32_t> numbered(char letter) const {
    return peek().starts_with(letter) ? number_in<int32_t>(peek().substr(1)) : std::nullopt;
  }

 private:
  std::vector<std::string_view> words_;
  size_t next_ = 0;
};

class Parser {
 public:
  explicit Parser(const std::vector<Buffer>& buffers) : allowed_(buffers) {
    for (const Buffer& buffer : buffers) kernel_.buffers.push_back({buffer.bytes});
    kernel_.loops.emplace_back();
  }

  void read(std::string_view line) {
    Words words(line = line.substr(0, line.find("//")));
    if (words.peek().empty()) return;
    if (open_.empty()) {
      read_head(words);
    } else {
      const size_t indent = line.find_first_not_of(" \t");
      while (open_.size() > 1 && indent <= open_.back().indent) close_loop();
      words.peek() == "for" || words.peek() == "vector" ? read_loop(words, indent)
      : words.numbered('b')                             ? read_store(words)
                                                        : read_value(words);
    }
    require(words.peek().empty(), "expected the end of the line, and found '{}'", words.peek());
  }

  Kernel finish() {
    require(!open_.empty(), "there is no kernel");
    while (open_.size() > 1) close_loop();
    summarise(kernel_);
    return std::move(kernel_);
  }

 private:
  struct OpenLoop {
    int32_t scope;
    size_t indent;
    /// Each carry, and the name of its next value, which is defined after it.
    std::vector<std::pair<Reg, int32_t>> carries;
  };
  /// In double, so that nothing overflows. Empty for a value that depends on data.
  using Bounds = std::optional<std::pair<double, double>>;

  void read_head(Words& words) {
    words.expect("kernel");
    words.take();
    words.expect("over");
    kernel_.extent = words.integer();
    words.expect(":");
    open_.push_back({0, 0});
  }

  static int32_t read_name(Words& words) {
    const std::optional<int32_t> name = words.numbered('r');
    require(name.has_value(), "expected a register, and found '{}'", words.peek());
    words.take();
    return *name;
  }

  Reg defined(int32_t name) const {
    const auto found = registers_.find(name);
    require(found != registers_.end(), "r{} is not defined", name);
    return found->second;
  }

  Reg visible(int32_t name) const {
    const Reg reg = defined(name);
    require(std::ranges::count(open_, kernel_[reg].scope, &OpenLoop::scope) > 0 && kernel_[reg].kind != Kind::Fold,
            "r{} leaves its loop only through an exit", name);
    return reg;
  }

  Reg read_operand(Words& words, std::optional<DType> type = {}) const {
    const int32_t name = read_name(words);
    const Reg reg = visible(name);
    require(!type || kernel_[reg].type == *type, "r{} should be {}, and is {}", name, type.value_or(DType::Bool),
            kernel_[reg].type);
    return reg;
  }

  static Op read_op(Words& words) {
    const std::string_view name = words.take();
    for (size_t op = 0; op < ir::kOps.size(); ++op) {
      if (ir::kOps[op].name == name && ir::has_trait(static_cast<Op>(op), ir::kInKernels)) return static_cast<Op>(op);
    }
    fail("a kernel has no op named '{}'", name);
  }

  bool in_vector_loop() const {
    return std::ranges::any_of(open_, [&](const OpenLoop& loop) { return kernel_.loops[loop.scope].vector; });
  }

  Reg add(Instruction in, Bounds bounds = {}) {
    const auto reg = static_cast<Reg>(kernel_.instructions.size());
    in.scope = open_.back().scope;
    if (in.kind != Kind::Exit) for_each_input(kernel_, in, [&](Reg input) { in.varying |= kernel_[input].varying; });
    Loop& loop = kernel_.loops[in.scope];
    if (in.kind != Kind::Counter) (in.kind == Kind::Carry ? loop.carries : loop.body).push_back(reg);
    kernel_.instructions.push_back(std::move(in));
    bounds_.push_back(bounds);
    return reg;
  }

  void define(int32_t name, Reg reg) { require(registers_.emplace(name, reg).second, "r{} is defined twice", name); }

  void read_loop(Words& words, size_t indent) {
    Loop loop{.vector = words.take() == "vector"};
    require(!loop.vector || !in_vector_loop(), "vector loops do not nest");
    const int32_t name = read_name(words);
    words.expect("in");
    loop.begin = read_operand(words, DType::I64);
    words.expect("..");
    loop.end = read_operand(words, DType::I64);
    require(!kernel_[loop.begin].varying && !kernel_[loop.end].varying, "a loop's range may not vary by lane");
    words.expect("most");
    loop.most_trips = words.integer();
    const int64_t lanes = words.accept("lanes") ? words.integer() : 0;
    require(loop.most_trips > 0 && lanes <= 1024 && (lanes == 0 || std::has_single_bit<uint64_t>(lanes)),
            "a loop has at least one trip, and its lanes are a power of two up to 1024");
    loop.lanes = static_cast<int32_t>(lanes);
    loop.lanes_apart = words.accept("apart");
    words.expect(":");
    const Bounds first = bounds_[loop.begin];
    const Bounds last = bounds_[loop.end];
    open_.push_back({static_cast<int32_t>(kernel_.loops.size()), indent});
    kernel_.loops.push_back(loop);
    kernel_.loops.back().counter = add({.kind = Kind::Counter, .type = DType::I64, .varying = loop.vector},
                                       first && last ? Bounds({first->first, last->second - 1}) : Bounds());
    define(name, kernel_.loops.back().counter);
  }

  void close_loop() {
    for (const auto& [carry, name] : open_.back().carries) {
      Instruction& in = kernel_.instructions[carry];
      in.args[1] = visible(name);
      require(kernel_[in.args[1]].type == in.type, "r{} is the next value of a carry of {}", name, in.type);
    }
    const int32_t scope = open_.back().scope;
    open_.pop_back();
    add({.kind = Kind::Loop, .immediate = scope});
  }

  /// A sum of a constant and multiples of registers, of which one may be an offset for each lane.
  void read_address(Words& words, Instruction& in) const {
    do {
      const int64_t scale = words.numbered('r') ? 1 : words.integer();
      if (!words.numbered('r') && !words.accept("*")) {
        in.address.constant += scale;
        continue;
      }
      const Reg reg = read_operand(words);
      const DType type = kernel_[reg].type;
      if (kernel_[reg].varying && kernel_[reg].kind != Kind::Counter) {
        require(
            in.kind != Kind::Index && scale == 1 && in.args[0] == kNoReg && (type == DType::I32 || type == DType::I64),
            "only an access may add a value that varies by lane: one, an i32 or i64, with no factor");
        in.args[0] = reg;
      } else {
        require(type == DType::I64, "the terms of an address are i64");
        in.address = in.address + Affine::of(reg) * scale;
      }
    } while (words.accept("+"));
  }

  Bounds bounds_of(const Instruction& in) const {
    std::pair<double, double> total(in.address.constant, in.address.constant);
    for (const auto [reg, scale] : in.address.terms) {
      if (!bounds_[reg]) return {};
      total.first += static_cast<double>(scale) * (scale > 0 ? bounds_[reg]->first : bounds_[reg]->second);
      total.second += static_cast<double>(scale) * (scale > 0 ? bounds_[reg]->second : bounds_[reg]->first);
    }
    return in.args[0] == kNoReg ? Bounds(total) : Bounds();
  }

  void read_place(Words& words, Instruction& in) const {
    in.buffer = *words.numbered('b');
    require(in.buffer >= 0 && in.buffer < length(allowed_), "there is no buffer {}", words.peek());
    words.take();
    words.expect("[");
    read_address(words, in);
    words.expect("]");
  }

  /// Only sums of counters are judged: the bounds of quotients and remainders of one number are too wide together.
  void check_inside(const Instruction& in) const {
    const Bounds bounds = bounds_of(in);
    const int64_t elements = allowed_[in.buffer].bytes / ir::byte_size(in.type);
    require(!bounds || (bounds->first >= 0 && bounds->second < static_cast<double>(elements)),
            "this reaches outside b{}, which has {} elements", in.buffer, elements);
  }

  void read_store(Words& words) {
    Instruction in{.varying = in_vector_loop()};
    read_place(words, in);
    require(allowed_[in.buffer].writes, "b{} is an input, and may not be written", in.buffer);
    in.kind = words.accept("=") ? Kind::Store : Kind::Update;
    if (in.kind == Kind::Update) in.op = read_op(words);
    in.type = kernel_[in.args[1] = read_operand(words)].type;
    if (in.kind == Kind::Update) {
      require(in.op == Op::Select || (ir::is_combiner(in.op) && ir::accepts(in.op, in.type)), "{} cannot update {}",
              ir::info(in.op).name, in.type);
      words.expect("if");
      in.args[2] = read_operand(words, DType::Bool);
    } else {
      check_inside(in);
    }
    add(std::move(in));
  }

  void read_value(Words& words) {
    const int32_t name = read_name(words);
    words.expect(":");
    const std::optional<DType> type = ir::dtype_named(words.peek());
    require(type && register_type(*type) == *type && !ir::is_complex(*type), "a kernel has no type '{}'", words.peek());
    words.take();
    words.expect("=");
    define(name, read_definition(words, {.type = *type}));
  }

  Reg read_definition(Words& words, Instruction in) {
    if (words.numbered('b')) return read_load(words, in);
    if (words.accept("carry")) return read_carry(words, in);
    if (words.accept("fold")) return read_fold(words, in);
    if (words.accept("exit")) return read_exit(words, in);
    if (words.peek() == "begin" || words.peek() == "end") {
      require(in.type == DType::I64, "a bound is i64");
      in.kind = Kind::Bound;
      in.immediate = words.take() == "end" ? 1 : 0;
      return add(in, Bounds({in.immediate, kernel_.extent - 1 + in.immediate}));
    }
    if (words.peek(1) == "/" || words.peek(1) == "%") return read_division(words, in);
    if (words.numbered('r') || words.peek(1) == "*") {
      require(in.type == DType::I32 || in.type == DType::I64, "an index is i32 or i64");
      in.kind = Kind::Index;
      read_address(words, in);
      return add(in, bounds_of(in));
    }
    return words.peek(1).empty() ? read_constant(words, in) : read_compute(words, in);
  }

  Reg read_constant(Words& words, Instruction in) {
    const std::string_view word = words.take();
    std::optional<uint64_t> bits;
    if (word.starts_with("0x")) {
      bits = number_in<uint64_t>(word.substr(2), 16);
    } else if (!ir::is_float(in.type)) {
      bits = word.starts_with('-') ? std::optional<uint64_t>(number_in<int64_t>(word)) : number_in<uint64_t>(word);
    } else if (const auto value = number_in<double>(word)) {
      bits = ir::encode(in.type, *value);
    }
    require(bits.has_value(), "'{}' is not a number of type {}", word, in.type);
    in.immediate = static_cast<int64_t>(ir::truncate_bits(in.type, *bits));
    return add(in, in.type == DType::I64 ? Bounds({in.immediate, in.immediate}) : Bounds());
  }

  Reg read_division(Words& words, Instruction in) {
    in.args[0] = read_operand(words, in.type);
    in.kind = words.take() == "/" ? Kind::Quotient : Kind::Remainder;
    in.immediate = words.integer();
    require((in.type == DType::I32 || in.type == DType::I64) && in.immediate > 0 &&
                (in.type == DType::I64 || in.immediate <= INT32_MAX),
            "this divides an i32 or i64 by a positive number");
    return add(in);
  }

  Reg read_load(Words& words, Instruction in) {
    in.kind = Kind::Load;
    read_place(words, in);
    in.guarded = words.accept("guarded");
    if (!in.guarded) check_inside(in);
    return add(in);
  }

  Reg read_compute(Words& words, Instruction in) {
    in.kind = Kind::Compute;
    in.op = read_op(words);
    const int first = in.op == Op::Select ? 1 : 0;
    if (first == 1) in.args[0] = read_operand(words, DType::Bool);
    const DType type = kernel_[in.args[first] = read_operand(words)].type;
    for (int i = first + 1; i < ir::info(in.op).arity; ++i) in.args[i] = read_operand(words, type);
    const bool fits = in.op == Op::Bitcast
                          ? ir::byte_size(type) == ir::byte_size(in.type)
                          : in.op == Op::Convert || in.type == (ir::is_comparison(in.op) ? DType::Bool : type);
    require(fits && ir::accepts(in.op, type) && (in.op != Op::Pow || ir::is_float(type)), "no {} makes {} from {}",
            ir::info(in.op).name, in.type, type);
    return add(in);
  }

  Reg read_carry(Words& words, Instruction in) {
    require(open_.size() > 1 && !kernel_.loops[open_.back().scope].vector, "a carry belongs in a `for` loop");
    in.kind = Kind::Carry;
    in.varying = in_vector_loop();
    in.args[0] = read_operand(words, in.type);
    require(kernel_[in.args[0]].scope != open_.back().scope, "a carry starts from a value outside its loop");
    return open_.back().carries.emplace_back(add(in), read_name(words)).first;
  }

  Reg read_fold(Words& words, Instruction in) {
    const Loop& loop = kernel_.loops[open_.back().scope];
    require(loop.vector && loop.lanes > 0, "a fold belongs in a vector loop that has lanes");
    in.kind = Kind::Fold;
    in.varying = true;
    in.op = read_op(words);
    require(ir::is_combiner(merging_op(in.op)) && ir::accepts(in.op, in.type), "{} cannot fold {}",
            ir::info(in.op).name, in.type);
    for (int i = 0; i < (in.op == Op::Fma ? 2 : 1); ++i) in.args[i] = read_operand(words, in.type);
    return add(in);
  }

  Reg read_exit(Words& words, Instruction in) {
    in.kind = Kind::Exit;
    in.varying = in_vector_loop();
    const Instruction& inner = kernel_[in.args[0] = defined(read_name(words))];
    const bool has_ended = std::ranges::any_of(kernel_.loops[open_.back().scope].body, [&](Reg reg) {
      return kernel_[reg].kind == Kind::Loop && kernel_[reg].immediate == inner.scope;
    });
    require((inner.kind == Kind::Carry || inner.kind == Kind::Fold) && has_ended && inner.type == in.type,
            "an exit follows the loop of a carry or fold of its type");
    return add(in);
  }

  const std::vector<Buffer>& allowed_;
  Kernel kernel_;
  std::vector<Bounds> bounds_;
  std::map<int32_t, Reg> registers_;
  std::vector<OpenLoop> open_;
};

}  // namespace

Kernel parse(std::string_view text, const std::vector<Buffer>& buffers) {
  Parser parser(buffers);
  int64_t line = 0;
  try {
    for (const auto part : std::views::split(text, '\n')) {
      ++line;
      parser.read({part.begin(), part.end()});
    }
    return parser.finish();
  } catch (const Error& error) {
    fail("line {}: {}", line, error.what());
  }
}

}  // namespace hotforge::kernel
