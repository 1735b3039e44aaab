// The transport between processes, on Gloo's TCP pairs.

#include "devices/transport.h"

#include <gloo/rendezvous/context.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>
#include <pthread.h>

#include <condition_variable>
#include <future>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

namespace hotforge::devices {
namespace {

using Buffer = gloo::transport::UnboundBuffer;

constexpr std::chrono::milliseconds kTick{100};
/// Gloo's own timeout closes every connection without a reason, so the caller keeps the time.
constexpr std::chrono::milliseconds kForever = std::chrono::hours(24 * 365);
constexpr uint64_t kUnusedTag = 0;

/// Gloo's thread spins while a sender holds a pair's lock. If it woke on the sender's core and took it over, that would
/// last a whole time slice. So it inherits, from a thread of our own, a policy under which waking displaces nobody.
std::shared_ptr<gloo::transport::Device> open_device(const gloo::transport::tcp::attr& where) {
  const sched_param priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
  // It is never freed: Gloo's handler for a stray connection may run at any later time, and uses the device.
  return *new std::shared_ptr(gloo::transport::tcp::CreateDevice(where));
}

/// A peer names itself by the number of its pair. Those count from 0, so a stray that sent zeros would pass for the
/// first peer. Making pairs is the only way to start them somewhere else.
void skip_pair_numbers(gloo::transport::Device& device) {
  const std::shared_ptr<gloo::transport::Context> unused = device.createContext(0, 1);
  for (unsigned count = 1024 + std::random_device()() % 4096; count > 0; --count) unused->createPair(0);
}

class GlooStore : public gloo::rendezvous::Store {
 public:
  explicit GlooStore(const devices::Store& store) : store_(store) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    store_.put("gloo/" + key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::string value = store_.get("gloo/" + key);
    return {value.begin(), value.end()};
  }
  /// Gloo gets each key next, and that waits.
  void wait(const std::vector<std::string>&) override {}

 private:
  const devices::Store& store_;
};

class GlooTransport : public Transport {
 public:
  ~GlooTransport() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    stopped_.notify_all();
    if (ticker_.joinable()) ticker_.join();
  }

  void connect(const Connection& connection, std::chrono::milliseconds timeout) override {
    gloo::transport::tcp::attr where;
    where.iface = connection.interface;
    if (where.iface.empty()) where.hostname = connection.address;
    auto device = std::async(std::launch::async, open_device, where).get();
    skip_pair_numbers(*device);
    context_ = std::make_shared<gloo::rendezvous::Context>(connection.process, connection.processes);
    context_->setTimeout(timeout);
    GlooStore store(connection.store);
    context_->connectFullMesh(store, device);
    for (int process = 0; process < connection.processes; ++process) {
      sentinels_.push_back(context_->createUnboundBuffer(nullptr, 0));
      if (process != connection.process) sentinels_.back()->recv(process, kUnusedTag, 0, 0);
    }
    ticker_ = std::thread([this] { tick(); });
  }

  std::unique_ptr<Transfer> send(int process, uint64_t tag, const void* data, int64_t bytes) override {
    return std::make_unique<Message>(*this, process, true, tag, const_cast<void*>(data), bytes);
  }

  std::unique_ptr<Transfer> receive(int process, uint64_t tag, void* data, int64_t bytes) override {
    return std::make_unique<Message>(*this, process, false, tag, data, bytes);
  }

  void disconnect() override { context_->closeConnections(); }

 private:
  class Message : public Transfer {
   public:
    Message(GlooTransport& transport, int process, bool sends, uint64_t tag, void* data, int64_t bytes)
        : transport_(transport),
          process_(process),
          sends_(sends),
          buffer_(transport.context_->createUnboundBuffer(data, bytes)) {
      try {
        sends ? buffer_->send(process, tag << 1 | 1) : buffer_->recv(process, tag << 1 | 1);
      } catch (const gloo::Exception&) {
        throw lost();
      }
    }

    void wait(FunctionRef<void()> check) override {
      // A process may send its last message and exit, so its absence counts only if it outlasts another tick.
      for (bool gone = false; !wait_one_tick(); gone = transport_.is_gone(process_)) {
        if (gone) throw lost();
        check();
      }
    }

    void wake() { sends_ ? buffer_->abortWaitSend() : buffer_->abortWaitRecv(); }

   private:
    std::runtime_error lost() const {
      return std::runtime_error("the connection to process " + std::to_string(process_) +
                                " is lost: it has failed or ended");
    }

    bool wait_one_tick() {
      transport_.set_waiting(this, true);
      try {
        const bool done = sends_ ? buffer_->waitSend(kForever) : buffer_->waitRecv(kForever);
        transport_.set_waiting(this, false);
        return done;
      } catch (...) {
        transport_.set_waiting(this, false);
        throw lost();
      }
    }

    GlooTransport& transport_;
    int process_;
    bool sends_;
    std::unique_ptr<Buffer> buffer_;
  };

  void set_waiting(Message* message, bool waiting) {
    const std::lock_guard lock(mutex_);
    waiting ? waiting_.push_back(message) : void(std::erase(waiting_, message));
  }

  /// Gloo does not tell a message that is half way about a broken connection, but it does tell one that has not
  /// begun. So one such message is always expected from each process.
  bool is_gone(int process) {
    const std::lock_guard lock(mutex_);
    try {
      sentinels_[process]->abortWaitRecv();
      sentinels_[process]->waitRecv(kForever);
      return false;
    } catch (const gloo::Exception&) {
      return true;
    }
  }

  void tick() {
    std::unique_lock lock(mutex_);
    while (!stopped_.wait_for(lock, kTick, [&] { return stopping_; })) {
      for (Message* message : waiting_) message->wake();
    }
  }

  std::shared_ptr<gloo::rendezvous::Context> context_;
  std::vector<std::unique_ptr<Buffer>> sentinels_;
  std::mutex mutex_;
  std::vector<Message*> waiting_;
  std::condition_variable stopped_;
  bool stopping_ = false;
  std::thread ticker_;
};

}  // namespace
}  // namespace hotforge::devices

extern "C" __attribute__((visibility("default"))) hotforge::devices::Transport* hotforge_new_transport() {
  return new (std::nothrow) hotforge::devices::GlooTransport;
}
