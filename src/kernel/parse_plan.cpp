#include <map>
#include <ranges>

#include "kernel/fields.h"
#include "kernel/plan_text.h"

namespace hotforge::kernel {
namespace {

using text::Reader;
using ConstantSource = FunctionRef<std::shared_ptr<const ir::Literal>(StorageId, int64_t)>;

template <size_t kIndex = 0>
Work read_work(Reader& in) {
  if constexpr (kIndex == std::variant_size_v<Work>) {
    fail("there is no routine '{:.20}'", in.rest());
  } else {
    using Alternative = std::variant_alternative_t<kIndex, Work>;
    if (!in.rest().starts_with(std::string(Alternative::kTag) + "{")) return read_work<kIndex + 1>(in);
    in.expect(Alternative::kTag);
    return in.read<Alternative>();
  }
}

int64_t read_bytes(Reader& in) {
  in.expect("[");
  const auto bytes = in.read<int64_t>();
  in.expect("]");
  require(bytes >= 0, "{} is not a size", bytes);
  return bytes;
}

class PlanParser {
 public:
  PlanParser(std::string_view text, ConstantSource constant) : constant_(constant) {
    for (const auto line : std::views::split(text, '\n')) lines_.emplace_back(line.begin(), line.end());
  }

  Plan run() {
    try {
      // The kernels come last, and the steps name them.
      const auto first_code = static_cast<size_t>(std::ranges::find_if(lines_, is_code) - lines_.begin());
      for (next_ = first_code; next_ < lines_.size();) read_kernel();
      lines_.resize(first_code);
      next_ = 0;
      read_head();
      while (next_starts_with(2, "storage ")) read_line([&](Reader& in) { read_storage(in); });
      plan_.steps = read_steps(2);
      while (next_ < lines_.size()) read_line([](Reader&) {});
      for (const StorageId id : plan_.results) storage(id);
    } catch (const Error& error) {
      fail("line {} of the plan: {}", current_ + 1, error.what());
    }
    return std::move(plan_);
  }

 private:
  static bool is_code(std::string_view line) { return line.starts_with("code "); }

  bool next_starts_with(size_t indent, std::string_view start) const {
    return next_ < lines_.size() && lines_[next_].find_first_not_of(' ') == indent &&
           lines_[next_].substr(indent).starts_with(start);
  }

  void read_line(FunctionRef<void(Reader&)> read) {
    current_ = next_;
    require(next_ < lines_.size(), "it ends too early");
    std::string_view line = lines_[next_++];
    line = line.substr(0, line.find("  // "));
    const auto find_kernel = [&](std::string_view name) {
      const auto found = kernels_.find(name);
      require(found != kernels_.end(), "there is no code named {}", name);
      return found->second;
    };
    Reader in(line.substr(std::min(line.size(), line.find_first_not_of(' '))), find_kernel);
    read(in);
    require(in.rest().empty(), "expected the end of the line, and found '{:.20}'", in.rest());
  }

  void read_kernel() {
    std::string_view name;
    Kernel kernel;
    read_line([&](Reader& in) {
      in.expect("code ");
      name = in.word();
      in.expect(" size=");
      kernel.size = in.read<int64_t>();
      while (in.accept(" ")) {
        const bool writes = in.accept("&");
        kernel.buffers.push_back({read_bytes(in), !writes, writes});
      }
    });
    std::string body;
    while (next_ < lines_.size() && !is_code(lines_[next_])) body.append(lines_[next_++]).append("\n");
    if (body.find_first_not_of('\n') != body.npos) kernel = parse(body, kernel.buffers);
    kernels_[name] = std::make_shared<const Kernel>(std::move(kernel));
  }

  void read_head() {
    read_line([&](Reader& in) {
      in.expect("plan with an arena of ");
      plan_.arena_bytes = in.read<int64_t>();
      in.expect(" bytes:");
    });
    read_line([&](Reader& in) {
      in.expect("target ");
      plan_.target = in.read<Target>();
    });
    read_line([&](Reader& in) {
      in.expect("results ");
      plan_.results = in.read<std::vector<StorageId>>();
    });
  }

  static std::pair<Storage::Kind, StorageId> read_storage_name(Reader& in) {
    const size_t kind = text::kStorageLetters.find(in.rest().substr(0, 1), 1);
    require(kind != std::string_view::npos && !in.rest().empty(), "expected a storage, and found '{:.20}'", in.rest());
    in.expect(text::kStorageLetters.substr(kind, 1));
    return {static_cast<Storage::Kind>(kind), in.read<StorageId>()};
  }

  void read_storage(Reader& in) {
    in.expect("storage ");
    const bool written = in.accept("&");
    const auto [kind, id] = read_storage_name(in);
    require(id >= length(plan_.storages), "storages are listed in the order of their numbers");
    plan_.storages.resize(id, {Storage::Kind::Unused});
    Storage& storage = plan_.storages.emplace_back(Storage{.kind = kind, .bytes = read_bytes(in), .written = written});
    if (in.accept(" index=")) storage.index = in.read<int32_t>();
    if (in.accept(" offset=")) storage.offset = in.read<int64_t>();
    require(kind != Storage::Kind::Temporary ||
                (storage.offset >= 0 && storage.offset <= plan_.arena_bytes - storage.bytes),
            "this lies outside the arena");
    if (kind != Storage::Kind::Constant) return;
    if (!in.accept(" bytes=")) return void(storage.literal = constant_(id, storage.bytes));
    std::string bytes;
    while (length(bytes) < storage.bytes) bytes += in.hex_byte();
    storage.literal = std::make_shared<const ir::Literal>(bytes.data(), storage.bytes);
  }

  const Storage& storage(StorageId id) const {
    require(id >= 0 && id < length(plan_.storages) && plan_.storages[id].kind != Storage::Kind::Unused,
            "there is no storage {}", id);
    return plan_.storages[id];
  }

  Access read_access(Reader& in) const {
    Access access{.writes = in.accept("&")};
    access.reads = !access.writes || in.accept("&");
    access.storage = read_storage_name(in).second;
    if (in.accept("+")) access.offset = in.read<int64_t>();
    access.bytes = read_bytes(in);
    if (in.accept("/")) access.parts = in.read<int64_t>();
    require(access.offset >= 0 && access.offset <= storage(access.storage).bytes - access.bytes,
            "this reaches outside storage {}", access.storage);
    return access;
  }

  void read_step(Reader& in, Step& step) const {
    const std::string_view word = in.word();
    require(contains(text::kStepWords, word), "there is no step '{}'", word);
    step.kind = static_cast<Step::Kind>(index_of(text::kStepWords, word));
    if (step.kind == Step::Kind::Kernel || step.kind == Step::Kind::Routine) in.expect(" ");
    if (step.kind == Step::Kind::Kernel) step.kernel = in.read<text::KernelPointer>();
    if (step.kind == Step::Kind::Routine) step.work = std::make_shared<const Work>(read_work(in));
    while (!in.accept(" op=")) {
      in.expect(" ");
      step.accesses.push_back(read_access(in));
    }
    step.op = in.read<ir::Op>();
    text::for_each_number(step, [&]<class Number>(std::string_view name, Number& number, auto) {
      if (in.accept(name)) number = in.read<Number>();
    });
    if (in.accept(" trips=")) step.trips = in.read<int64_t>();
  }

  Steps read_steps(size_t indent) {
    Steps steps;
    while (next_starts_with(indent, "")) {
      Step& step = steps.emplace_back();
      read_line([&](Reader& in) { read_step(in, step); });
      if (step.kind != Step::Kind::While && step.kind != Step::Kind::Case && step.kind != Step::Kind::Group) continue;
      const std::string_view separator = step.kind == Step::Kind::While ? "do" : "or";
      for (step.blocks.push_back(read_steps(indent + 2)); next_starts_with(indent, separator);) {
        read_line([&](Reader& in) { in.expect(separator); });
        step.blocks.push_back(read_steps(indent + 2));
      }
      require(step.kind != Step::Kind::While || step.blocks.size() == 2, "a while has a test and a body");
    }
    return steps;
  }

  ConstantSource constant_;
  std::vector<std::string_view> lines_;
  size_t next_ = 0;
  size_t current_ = 0;
  std::map<std::string_view, text::KernelPointer> kernels_;
  Plan plan_;
};

}  // namespace

Plan parse_plan(std::string_view text, ConstantSource constant) { return PlanParser(text, constant).run(); }

}  // namespace hotforge::kernel
