// libFuzzer's target for every format that hotforge reads. READER in the environment names one. What is read is also
// compiled, and run if it is small. Any outcome but a result or a refusal is a failure, an internal error included.

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <map>

#include "harness/run.h"
#include "import/files.h"
#include "import/npy.h"
#include "ir/verify.h"
#include "mutate_protobuf.h"
#include "onnx/session.h"
#include "pjrt/protos.h"
#include "pjrt/serialized.h"
#include "runtime/disk_cache.h"
#include "runtime/interrupt.h"

namespace hotforge::tests {
namespace {

constexpr int64_t kSmallArray = 1 << 14;
const runtime::Options kOptions{.tier = runtime::Tier::Interpreter};

bool is_too_much_to_run(const ir::Node& node) {
  return node.type.elements() > kSmallArray || node.op == ir::Op::CustomCall || node.op == ir::Op::DeviceId ||
         ir::is_collective(node.op);
}

void compile_and_run(ir::Program program) {
  const runtime::Executable executable(std::move(program), kOptions);
  try {
    ir::verify(executable.graph());
  } catch (const Error& error) {
    bug("the optimised graph is invalid: {}", error.what());
  }
  if (ir::any_node(executable.graph(), is_too_much_to_run)) return;
  Random random(0);
  run(executable, inputs_for(executable.graph(), wild_numbers, random));
}

void read_program(std::string_view bytes) { compile_and_run(partition::read_program(bytes).program); }

/// Nearly every change breaks the checksum, so the bytes are also read with a right one.
void read_executable(std::string_view bytes) {
  std::string sealed(bytes.substr(0, bytes.size() - std::min(bytes.size(), sizeof(Digest))));
  const Digest digest = Digest::of(sealed.data(), sealed.size());
  sealed.append(reinterpret_cast<const char*>(&digest), sizeof(digest));
  try {
    pjrt::deserialize(bytes);
    if (sealed != bytes) bug("a wrong checksum was accepted");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Invalid) throw;
  }
  const pjrt::Serialized contents = pjrt::deserialize(sealed);
  const pjrt::CompileOptions options = pjrt::read_compile_options(contents.compile_options);
  compile_and_run(partition::read_program(contents.program, "<program>", options.devices, options.freedom).program);
}

void read_onnx(std::string_view bytes) {
  const std::unique_ptr<onnx::Session> session = onnx::Session::from_bytes(bytes, kOptions);
  Random random(0);
  Arrays arrays;
  for (const onnx::Port& port : session->inputs()) {
    ir::Type type{*port.dtype, {}};
    for (const onnx::Dimension& axis : port.shape.value_or(std::vector<onnx::Dimension>(1)))
      type.dims.push_back(axis.size < 0 ? 2 : axis.size);
    ir::check_limits(type);
    if (type.elements() > kSmallArray) return;
    arrays.push_back(whole_numbers(type, random));
  }
  std::vector<onnx::Input> inputs;
  for (size_t i = 0; i < arrays.size(); ++i)
    inputs.push_back({session->inputs()[i].name, arrays[i].type, arrays[i].bytes.data()});
  ir::Program program = session->program(inputs);
  if (ir::any_node(program.graph, is_too_much_to_run)) {
    const runtime::Executable executable(std::move(program), session->options());
  } else {
    session->run(inputs);
  }
}

void read_npy(std::string_view bytes) {
  const import::NpyArray array = import::read_npy(bytes, "x.npy", ir::DType::BF16);
  const std::string_view elements(array.memory.as<char>(), array.type.bytes());
  const import::NpyArray again =
      import::read_npy(import::npy_header(array.type) + std::string(elements), "x.npy", ir::DType::BF16);
  if (again.type != array.type || std::string_view(again.memory.as<char>(), elements.size()) != elements)
    bug("the array changed on its way through a file");
}

/// The bytes are stored as an entry, and then written over the start of its file. It must come back whole or not at
/// all.
void read_cache_entry(std::string_view bytes) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::temp_directory_path() / fmt::format("hotforge-fuzz-{}", getpid());
  const runtime::DiskCache cache(folder);
  const std::string object = "entry" + std::string(bytes.substr(bytes.size() / 2));
  cache.store({}, object);
  const bool stored = cache.find({}) == object;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    std::string file = import::read_file(entry.path());
    const size_t at = bytes.empty() ? 0 : static_cast<uint8_t>(bytes[0]) % file.size();
    import::write_file(entry.path(), {file.replace(at, bytes.size() % 64, bytes.substr(0, bytes.size() / 2))});
  }
  const bool sound = cache.find({}).value_or(object) == object;
  fs::remove_all(folder);
  if (!stored || !sound) bug("the cache gave other bytes than it was given");
}

using Reader = void (*)(std::string_view);

Reader chosen_reader() {
  static const Reader reader =
      std::map<std::string, Reader>{
          {"bytecode", read_program}, {"text", read_program},          {"onnx", read_onnx},
          {"npy", read_npy},          {"executable", read_executable}, {"cache", read_cache_entry}}
          .at(std::getenv("READER"));
  return reader;
}

int64_t inputs_tried = 0, inputs_accepted = 0;

/// A reader that refuses everything, its seeds too, would survive any fuzzing. No static destructor could check this:
/// see runtime/exit.cpp.
[[gnu::destructor]] void require_accepted_inputs() {
  std::fprintf(stderr, "%ld of %ld inputs were accepted\n", inputs_accepted, inputs_tried);
  if (inputs_tried > 1000 && inputs_accepted < 10) std::_Exit(1);
}

}  // namespace
}  // namespace hotforge::tests

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): libFuzzer and the linker choose these
// names.
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);
void* __real_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset);

/// A model may well ask for a huge array. Here it meets a machine that has no room for one.
void* __wrap_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) {
  return bytes > (size_t{16} << 20) ? MAP_FAILED : __real_mmap(address, bytes, protection, flags, file, offset);
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  using namespace hotforge::tests;
  std::minstd_rand random(seed);
  const std::optional<std::string> message = chosen_reader() == read_onnx && seed % 8 != 0
                                                 ? mutate_protobuf({reinterpret_cast<char*>(data), size}, random)
                                                 : std::nullopt;
  return message ? message->copy(reinterpret_cast<char*>(data), most) : LLVMFuzzerMutate(data, size, most);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace hotforge;
  // A loop may rightly never end, so each is cancelled at once.
  static const std::atomic<int32_t> cancelled{1};
  const runtime::Cancellation cancellation(cancelled);
  try {
    ++tests::inputs_tried;
    tests::chosen_reader()({reinterpret_cast<const char*>(data), size});
    ++tests::inputs_accepted;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
  }
  return 0;
}
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
