#include <set>

#include "kernel/fields.h"
#include "kernel/plan_text.h"

namespace hotforge::kernel {
namespace {

std::string storage_name(const Plan& plan, StorageId id) {
  return fmt::format("{}{}", text::kStorageLetters[static_cast<int>(plan.storages[id].kind)], id);
}

std::string access_text(const Plan& plan, const Access& access) {
  return fmt::format(" {}{}{}[{}]",
                     !access.writes ? ""
                     : access.reads ? "&&"
                                    : "&",
                     storage_name(plan, access.storage), access.offset > 0 ? fmt::format("+{}", access.offset) : "",
                     access.bytes);
}

std::string whole_line(const Plan& plan, const Step& step) {
  std::string out(text::kStepWords[static_cast<int>(step.kind)]);
  if (step.kernel) out += " " + text::kernel_name(*step.kernel);
  if (step.work)
    std::visit([&](const auto& work) { text::write(work, out.append(" ").append(work.kTag)); }, *step.work);
  for (const Access& access : step.accesses)
    out += access_text(plan, access) + (access.parts != 1 ? fmt::format("/{}", access.parts) : "");
  text::write(step.op, out += " op=");
  text::for_each_number(step, [&](std::string_view name, auto number, auto usual) {
    if (number != usual) text::write(number, out += name);
  });
  if (step.trips) text::write(*step.trips, out += " trips=");
  return step.work ? out + "  // " + name_of(*step.work) : out;
}

std::string outline_line(const Plan& plan, const Step& step) {
  std::string out = step.kernel ? fmt::format("kernel {}", ir::info(step.op).name) : step_name(step);
  for (const Access& access : step.accesses) out += access_text(plan, access);
  return out;
}

void print_steps(const Plan& plan, const Steps& steps, std::string (*line)(const Plan&, const Step&), size_t indent,
                 std::string& out) {
  for (const Step& step : steps) {
    out.append(indent, ' ').append(line(plan, step)).append("\n");
    for (size_t i = 0; i < step.blocks.size(); ++i) {
      if (i > 0) out.append(indent, ' ').append(step.kind == Step::Kind::While ? "do\n" : "or\n");
      print_steps(plan, step.blocks[i], line, indent + 2, out);
    }
  }
}

void print_storage(const Plan& plan, StorageId id, PlanDetail detail, std::string& out) {
  const Storage& storage = plan.storages[id];
  if (storage.kind == Storage::Kind::Unused) return;
  out += fmt::format("  storage {}{}[{}]", storage.written ? "&" : "", storage_name(plan, id), storage.bytes);
  if (storage.kind == Storage::Kind::Parameter) out += fmt::format(" index={}", storage.index);
  if (storage.offset != 0) out += fmt::format(" offset={}", storage.offset);
  if (storage.kind == Storage::Kind::Constant && storage.bytes <= detail.constant_bytes) {
    out += " bytes=";
    for (int64_t i = 0; i < storage.bytes; ++i)
      out += fmt::format("{:02x}", static_cast<int>(storage.literal->data()[i]));
  }
  out += "\n";
}

}  // namespace

std::string print(const Plan& plan, PlanDetail detail) {
  std::string out = fmt::format("plan with an arena of {} bytes:\n  target ", plan.arena_bytes);
  text::write(plan.target, out);
  text::write(plan.results, out += "\n  results ");
  out += "\n";
  for (StorageId id = 0; id < length(plan.storages); ++id) print_storage(plan, id, detail, out);
  print_steps(plan, plan.steps, whole_line, 2, out);
  std::set<std::string> printed;
  for_each_step(plan.steps, [&](const Step& step) {
    const auto* attention = std::get_if<Attention>(step.work.get());
    const Kernel* kernel = attention != nullptr ? attention->score.get() : step.kernel.get();
    if (kernel == nullptr || !printed.insert(text::kernel_name(*kernel)).second) return;
    out += fmt::format("code {} size={}", text::kernel_name(*kernel), kernel->size);
    for (const Buffer& buffer : kernel->buffers) out += fmt::format(" {}[{}]", buffer.writes ? "&" : "", buffer.bytes);
    out += "\n" + (detail.kernel_bodies ? print(*kernel) : "");
  });
  return out;
}

std::string outline(const Plan& plan) {
  std::string out = fmt::format("arena of {} bytes\n", plan.arena_bytes);
  print_steps(plan, plan.steps, outline_line, 0, out);
  return out;
}

}  // namespace hotforge::kernel
