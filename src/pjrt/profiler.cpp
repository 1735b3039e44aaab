#include "pjrt/profiler.h"

#include <protozero/pbf_writer.hpp>

#include "pjrt/objects.h"
#include "runtime/trace.h"

namespace hotforge::pjrt {
namespace {

using protozero::pbf_writer;

// Field numbers of xplane.proto.
enum : uint8_t { kSpacePlanes = 1, kSpaceWarnings = 3 };
enum : uint8_t { kPlaneName = 2, kPlaneLines, kPlaneEventMetadata, kPlaneStatMetadata };
enum : uint8_t { kLineId = 1, kLineName, kLineTimestamp, kLineEvents };
enum : uint8_t { kEventMetadataId = 1, kEventOffset, kEventDuration, kEventStats };
enum : uint8_t { kStatMetadataId = 1, kStatString = 5 };
enum : uint8_t { kTierStat = 1, kSourceStat };

/// An entry of a map from ids to metadata, which hold the id again and a name.
void add_metadata(pbf_writer& plane, int field, int64_t id, const std::string& name) {
  pbf_writer entry(plane, field);
  entry.add_int64(1, id);
  pbf_writer metadata(entry, 2);
  metadata.add_int64(1, id);
  metadata.add_string(2, name);
}

void add_event(pbf_writer& line, const runtime::Trace::Event& event, const runtime::Trace::Label& label) {
  pbf_writer out(line, kLineEvents);
  out.add_int64(kEventMetadataId, event.label + 1);
  out.add_int64(kEventOffset, 1000 * event.time.begin);
  out.add_int64(kEventDuration, 1000 * (event.time.end - event.time.begin));
  for (const auto& [id, text] : {std::pair{kTierStat, label.category}, {kSourceStat, label.source}}) {
    if (text.empty()) continue;
    pbf_writer stat(out, kEventStats);
    stat.add_int64(kStatMetadataId, id);
    stat.add_string(kStatString, text.data(), text.size());
  }
}

std::string xspace(const runtime::Trace::Contents& trace) {
  std::string bytes;
  pbf_writer space(bytes);
  if (trace.dropped > 0) space.add_string(kSpaceWarnings, fmt::format("hotforge dropped {} events", trace.dropped));
  pbf_writer plane(space, kSpacePlanes);
  // The trace viewer shows only planes of a few kinds.
  plane.add_string(kPlaneName, "/device:CUSTOM:hotforge");
  for (const auto& [id, thread] : trace.threads) {
    pbf_writer line(plane, kPlaneLines);
    line.add_int64(kLineId, id);
    line.add_string(kLineName, thread.name);
    line.add_int64(kLineTimestamp, trace.start);
    for (const runtime::Trace::Event& event : thread.events) add_event(line, event, trace.labels[event.label]);
  }
  for (int64_t i = 0; i < length(trace.labels); ++i)
    add_metadata(plane, kPlaneEventMetadata, i + 1, trace.labels[i].name);
  add_metadata(plane, kPlaneStatMetadata, kTierStat, "kind");
  add_metadata(plane, kPlaneStatMetadata, kSourceStat, "source");
  plane.commit();
  return bytes;
}

struct Profiler {
  std::shared_ptr<runtime::Trace> trace = std::make_shared<runtime::Trace>();
  std::string data;
};

// The layout of OpenXLA's profiler_c_api.h. Callers leave the sizes unset.
struct ProfilerError {
  std::string_view message;
};
struct ErrorMessage {
  size_t size;
  void* unused;
  const ProfilerError* error;
  const char* message;
  size_t message_size;
};
struct ErrorCode {
  size_t size;
  void* unused;
  const ProfilerError* error;
  int code;
};
struct Create {
  size_t size;
  const char* options;
  size_t options_size;
  Profiler* profiler;
};
struct Use {
  size_t size;
  Profiler* profiler;
};
struct Collect {
  size_t size;
  Profiler* profiler;
  char* buffer;
  size_t buffer_size;
};

/// Memory is all that these can run out of.
template <auto kBody, class Args>
const ProfilerError* guarded(Args* args) noexcept {
  static const ProfilerError kOutOfMemory{"hotforge has no memory for the trace"};
  try {
    kBody(*args);
    return nullptr;
  } catch (...) {
    return &kOutOfMemory;
  }
}

void create(Create& args) { args.profiler = new Profiler; }
void start(Use& args) { runtime::add_observer(args.profiler->trace); }
void stop(Use& args) { runtime::remove_observer(args.profiler->trace.get()); }

void destroy(Use& args) {
  const std::unique_ptr<Profiler> profiler(args.profiler);
  if (profiler) stop(args);
}

/// Some callers bring a buffer on a second call, and some use ours.
void collect(Collect& args) {
  std::string& data = args.profiler->data;
  if (args.buffer == nullptr) {
    data = xspace(args.profiler->trace->contents());
    args.buffer = data.data();
  } else if (args.buffer != data.data()) {
    data.copy(args.buffer, data.size());
  }
  args.buffer_size = data.size();
}

struct ProfilerApi {
  size_t size = sizeof(ProfilerApi);
  void* unused = nullptr;
  void (*destroy_error)(void*) = [](void*) {};
  void (*error_message)(ErrorMessage*) = [](ErrorMessage* args) {
    args->message = args->error->message.data();
    args->message_size = args->error->message.size();
  };
  const ProfilerError* (*error_code)(ErrorCode*) =
      guarded<[](ErrorCode& args) { args.code = PJRT_Error_Code_RESOURCE_EXHAUSTED; }>;
  const ProfilerError* (*create_profiler)(Create*) = guarded<create>;
  const ProfilerError* (*destroy_profiler)(Use*) = guarded<destroy>;
  const ProfilerError* (*start_profiler)(Use*) = guarded<start>;
  const ProfilerError* (*stop_profiler)(Use*) = guarded<stop>;
  const ProfilerError* (*collect_data)(Collect*) = guarded<collect>;
  /// Continuous profiling, which hotforge does not offer.
  std::array<void*, 3> absent{};
};

ProfilerApi profiler_api;

struct Extension {
  PJRT_Extension_Base base{sizeof(Extension), static_cast<PJRT_Extension_Type>(1), nullptr};
  const ProfilerApi* api = &profiler_api;
  int64_t context_id = 0;
} extension;

}  // namespace

void offer_profiler(size_t table_bytes) {
  require(table_bytes <= sizeof(ProfilerApi), "the profiler's table has only {} bytes", sizeof(ProfilerApi));
  profiler_api.size = table_bytes;
  PJRT_Extension_Base* last = api()->extension_start;
  while (last->next != nullptr) last = last->next;
  if (last != &extension.base) last->next = &extension.base;
}

}  // namespace hotforge::pjrt
