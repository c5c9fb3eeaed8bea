#include "fuser/cache/private_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <memory>
#include <system_error>

namespace fusewire {
namespace {

constexpr int64_t kBytesPerBlock = 512;

void require(bool holds, int error) {
  if (!holds) {
    throw std::system_error(error, std::generic_category());
  }
}

/// Of a system call.
template <typename Result>
Result checked(Result result) {
  require(result >= 0, errno);
  return result;
}

struct stat statusIfPrivate(int descriptor) {
  struct stat status{};
  checked(fstat(descriptor, &status));
  require(status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0, EPERM);
  return status;
}

/// Opening the folder afterwards tells whether this failed.
void createWithParents(const std::filesystem::path& path) {
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno == ENOENT && path.has_relative_path()) {
    createWithParents(path.parent_path());
    mkdir(path.c_str(), S_IRWXU);
  }
}

int openFolder(int parent, const std::string& name, PrivateFolder::IfMissing ifMissing) {
  if (ifMissing == PrivateFolder::IfMissing::Create) {
    mkdirat(parent, name.c_str(), S_IRWXU);
  }
  return openat(parent, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/// Writing past the limit would end the process with SIGXFSZ.
bool isWithinFileSizeLimit(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

/// The clock tells apart the threads of containers that share the folder.
std::string draftNameFor(const std::string& name) {
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return fmt::format("{}.{}.{}.draft", name, gettid(), now);
}

}  // namespace

PrivateFolder::Descriptor::Descriptor(int number) : number_(checked(number)) {}

PrivateFolder::Descriptor::~Descriptor() {
  close(number_);
}

PrivateFolder::PrivateFolder(int parent, const std::string& name, IfMissing ifMissing)
    : folder_(openFolder(parent, name, ifMissing)) {
  statusIfPrivate(folder_.get());
}

PrivateFolder PrivateFolder::open(const std::filesystem::path& path, IfMissing ifMissing) {
  if (ifMissing == IfMissing::Create) {
    createWithParents(path.parent_path());
  }
  return {AT_FDCWD, path, ifMissing};
}

PrivateFolder PrivateFolder::subfolder(const std::string& name, IfMissing ifMissing) const {
  return {folder_.get(), name, ifMissing};
}

std::string PrivateFolder::read(const std::string& name, size_t maxBytes) const {
  // Opening a pipe would otherwise wait for a writer.
  const Descriptor file(
      openat(folder_.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  const struct stat status = statusIfPrivate(file.get());
  require(S_ISREG(status.st_mode) && static_cast<size_t>(status.st_size) <= maxBytes, EINVAL);

  std::string contents(status.st_size, '\0');
  for (size_t done = 0; done < contents.size();) {
    const ssize_t count = checked(::read(file.get(), &contents[done], contents.size() - done));
    require(count > 0, EIO);
    done += count;
  }
  futimens(file.get(), nullptr);  // It may fail, as on a read-only disk.
  return contents;
}

void PrivateFolder::write(const std::string& name, std::string_view contents) const {
  require(isWithinFileSizeLimit(contents.size()), EFBIG);
  const std::string draft = draftNameFor(name);
  const Descriptor file(openat(folder_.get(), draft.c_str(),
                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  try {
    while (!contents.empty()) {
      contents.remove_prefix(checked(::write(file.get(), contents.data(), contents.size())));
    }
    checked(renameat(folder_.get(), draft.c_str(), folder_.get(), name.c_str()));
  } catch (const std::system_error&) {
    remove(draft);
    throw;
  }
}

bool PrivateFolder::remove(const std::string& name) const {
  return unlinkat(folder_.get(), name.c_str(), 0) == 0 || errno == ENOENT;
}

std::vector<PrivateFolder::File> PrivateFolder::files() const {
  const int own = checked(openFolder(folder_.get(), ".", IfMissing::Fail));
  const auto closeListing = [](DIR* listing) { closedir(listing); };
  const std::unique_ptr<DIR, decltype(closeListing)> listing(fdopendir(own), closeListing);
  if (listing == nullptr) {
    close(own);
    require(false, ENOMEM);
  }
  std::vector<File> found;
  while (const dirent* entry = readdir(listing.get())) {
    struct stat status{};
    if (fstatat(own, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        !S_ISDIR(status.st_mode)) {
      const int64_t bytes = std::max(status.st_size, status.st_blocks * kBytesPerBlock);
      found.push_back({entry->d_name, bytes, status.st_mtim});
    }
  }
  return found;
}

}  // namespace fusewire
