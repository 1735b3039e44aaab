// The linker sends Gloo's calls of socket, accept and close here, so that no child process inherits a connection. One
// that did would keep it open after this process had died, and the others would wait for their whole time-out.

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __real_socket(int family, int type, int protocol);
extern "C" int __real_close(int descriptor);

namespace {

std::mutex mutex;
std::set<int>& sockets = *new std::set<int>;

/// Close-on-exec does nothing for a child that only forks. The numbers stay taken, since Gloo still has them.
void drop_in_child() {
  const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (const int descriptor : sockets) dup3(nothing, descriptor, O_CLOEXEC);
  __real_close(nothing);
  mutex.unlock();
}

[[maybe_unused]] const int registered = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, drop_in_child);

int noted(int descriptor) {
  if (descriptor >= 0) sockets.insert(descriptor);
  return descriptor;
}

}  // namespace

extern "C" int __wrap_socket(int family, int type, int protocol) {
  const std::lock_guard lock(mutex);
  return noted(__real_socket(family, type | SOCK_CLOEXEC, protocol));
}

extern "C" int __wrap_accept(int listener, sockaddr* address, socklen_t* size) {
  const std::lock_guard lock(mutex);
  const int descriptor = noted(accept4(listener, address, size, SOCK_CLOEXEC));
  // Gloo ends the process at any other error, such as a stray connection that was reset while it waited.
  if (descriptor < 0) errno = EAGAIN;
  return descriptor;
}

extern "C" int __wrap_close(int descriptor) {
  const std::lock_guard lock(mutex);
  sockets.erase(descriptor);
  return __real_close(descriptor);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
