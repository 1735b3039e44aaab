#include "kernel/kernel.h"

#include <cmath>

namespace hotforge::kernel {
namespace {

std::string address_text(const Instruction& instruction) {
  std::string text;
  for (const auto [reg, scale] : instruction.address.terms)
    text += scale == 1 ? fmt::format("r{} + ", reg) : fmt::format("{} * r{} + ", scale, reg);
  if (instruction.args[0] != kNoReg) text += fmt::format("r{} + ", instruction.args[0]);
  if (instruction.address.constant == 0 && !text.empty()) return text.substr(0, text.size() - 3);
  return text + std::to_string(instruction.address.constant);
}

std::string constant_text(DType type, uint64_t bits) {
  if (!ir::is_float(type))
    return ir::is_signed(type) ? std::to_string(ir::integer_value(type, bits)) : std::to_string(bits);
  const double value = ir::decode(type, bits);
  if (std::isnan(value)) return fmt::format("{:#x}", bits);
  return type == DType::F32 ? fmt::format("{}", std::bit_cast<float>(static_cast<uint32_t>(bits)))
                            : fmt::format("{}", value);
}

std::string instruction_text(const Instruction& in) {
  std::string args;
  for (const Reg arg : in.args) args += arg == kNoReg ? "" : fmt::format(" r{}", arg);
  const std::string_view op = ir::info(in.op).name;
  switch (in.kind) {
    case Kind::Constant: return constant_text(in.type, in.immediate);
    case Kind::Bound: return in.immediate == 0 ? "begin" : "end";
    case Kind::Index: return address_text(in);
    case Kind::Quotient: return fmt::format("r{} / {}", in.args[0], in.immediate);
    case Kind::Remainder: return fmt::format("r{} % {}", in.args[0], in.immediate);
    case Kind::Compute: return fmt::format("{}{}", op, args);
    case Kind::Load: return fmt::format("b{}[{}]{}", in.buffer, address_text(in), in.guarded ? " guarded" : "");
    case Kind::Store: return fmt::format("b{}[{}] = r{}", in.buffer, address_text(in), in.args[1]);
    case Kind::Update:
      return fmt::format("b{}[{}] {} r{} if r{}", in.buffer, address_text(in), op, in.args[1], in.args[2]);
    case Kind::Carry: return "carry" + args;
    case Kind::Fold: return fmt::format("fold {}{}", op, args);
    case Kind::Exit: return "exit" + args;
    case Kind::Counter:
    case Kind::Loop: break;
  }
  return "";
}

void print_loop(const Kernel& kernel, const Loop& loop, size_t indent, std::string& out) {
  std::vector<Reg> regs = loop.carries;
  append(regs, loop.body);
  for (const Reg reg : regs) {
    const Instruction& in = kernel[reg];
    out.append(indent, ' ');
    if (in.kind == Kind::Loop) {
      const Loop& inner = kernel.loops[in.immediate];
      out +=
          fmt::format("{} r{} in r{}..r{} most {}{}{}:\n", inner.vector ? "vector" : "for", inner.counter, inner.begin,
                      inner.end, inner.most_trips, inner.lanes > 0 ? fmt::format(" lanes {}", inner.lanes) : "",
                      inner.lanes_apart ? " apart" : "");
      print_loop(kernel, inner, indent + 2, out);
    } else {
      if (in.kind != Kind::Store && in.kind != Kind::Update) out += fmt::format("r{}: {} = ", reg, in.type);
      out += instruction_text(in) + "\n";
    }
  }
}

}  // namespace

Affine Affine::of(Reg reg) {
  Affine form;
  form.terms.push_back({reg, 1});
  return form;
}

int64_t Affine::scale_of(Reg reg) const {
  for (const Term& term : terms) {
    if (term.reg == reg) return term.scale;
  }
  return 0;
}

Affine operator+(const Affine& a, const Affine& b) {
  Affine sum = a;
  sum.constant += b.constant;
  for (const Term& term : b.terms) {
    const auto at = std::ranges::find_if(sum.terms, [&](const Term& other) { return other.reg >= term.reg; });
    if (at == sum.terms.end() || at->reg != term.reg) {
      sum.terms.insert(at, term);
    } else {
      at->scale += term.scale;
      if (at->scale == 0) sum.terms.erase(at);
    }
  }
  return sum;
}

Affine operator*(Affine a, int64_t factor) {
  if (factor == 0) return {};
  a.constant *= factor;
  for (Term& term : a.terms) term.scale *= factor;
  return a;
}

std::string print(const Kernel& kernel) {
  std::string out = fmt::format("kernel {} over {}:\n", kernel.digest.to_string().substr(0, 12), kernel.extent);
  print_loop(kernel, kernel.loops[0], 2, out);
  return out;
}

}  // namespace hotforge::kernel
