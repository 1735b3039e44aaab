#include "runtime/observer.h"

#include "support/fork_safe_mutex.h"

namespace hotforge::runtime {
namespace {

using ObserverList = std::vector<std::shared_ptr<Observer>>;

struct Registry {
  ForkSafeMutex mutex;
  std::shared_ptr<const ObserverList> list = std::make_shared<const ObserverList>();
};

Registry& registry() {
  static auto* instance = new Registry;
  return *instance;
}

}  // namespace

void add_observer(std::shared_ptr<Observer> observer) {
  const std::lock_guard lock(registry().mutex);
  ObserverList list = *registry().list;
  list.push_back(std::move(observer));
  registry().list = std::make_shared<const ObserverList>(std::move(list));
  Observers::any_ = true;
}

void remove_observer(const Observer* observer) {
  const std::lock_guard lock(registry().mutex);
  ObserverList list = *registry().list;
  std::erase_if(list, [&](const auto& other) { return other.get() == observer; });
  Observers::any_ = !list.empty();
  registry().list = std::make_shared<const ObserverList>(std::move(list));
}

Observers::List Observers::current() {
  const std::lock_guard lock(registry().mutex);
  return registry().list;
}

void Observers::step_ran(const StepRun& run) const {
  for (const auto& observer : *list_) observer->step_ran(run);
}

void Observers::program_ran(const Executable& executable, Interval time) const {
  for (const auto& observer : *list_) observer->program_ran(executable, time);
}

void Observers::compiled(std::string_view what, const std::string& name, Interval time) const {
  for (const auto& observer : *list_) observer->compiled(what, name, time);
}

std::string short_location(Location location) {
  if (!location.known()) return "";
  const std::string file = location.file_name();
  return fmt::format("{}:{}", file.substr(file.rfind('/') + 1), location.line);
}

}  // namespace hotforge::runtime
