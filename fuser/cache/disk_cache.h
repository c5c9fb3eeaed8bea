#pragma once

// Machine code that is kept between processes.
//
// An entry is the file `kernels/<shard>/<hash of its key>`, and holds in order:
//
//     "fusewire kernel 1\n"    the format's version
//     the key's length         16 hexadecimal digits
//     the key, then the code
//     a checksum of all that   likewise
//
// Each shard has its share of the size limit, so that making room lists few files, and needs no
// lock and no index.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace fusewire {

/// Any number of threads and processes may share a folder. Nothing that happens to it is an error.
class DiskCache {
 public:
  static constexpr int64_t kDefaultMaxBytes = int64_t{256} << 20;

  struct Usage {
    int64_t entries = 0;
    int64_t bytes = 0;
  };

  explicit DiskCache(const std::filesystem::path& folder, int64_t maxBytes = kDefaultMaxBytes);

  /// Nothing for an entry that is missing, damaged, of another version or of another user.
  std::optional<std::string> find(std::string_view key) const;
  /// Makes room by removing the entries that were used longest ago.
  void store(std::string_view key, std::string_view code) const;

  Usage usage() const;
  /// Removes what it can, and nothing that it has not written.
  void clear() const;
  /// Why nothing can be stored, if that is so. It tries.
  std::optional<std::string> findObstacle() const;

 private:
  std::filesystem::path kernels_;
  int64_t shardBytes_;
};

}  // namespace fusewire
