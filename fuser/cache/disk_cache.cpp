#include "fuser/cache/disk_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <system_error>
#include <tuple>

#include "fuser/cache/private_folder.h"

namespace fusewire {
namespace {

using IfMissing = PrivateFolder::IfMissing;

constexpr std::string_view kVersion = "fusewire kernel 1\n";
constexpr uint64_t kShards = 64;
constexpr size_t kDigits = 16;
constexpr std::string_view kHexDigits = "0123456789abcdef";

/// FNV-1a. A collision of keys costs only time, since an entry holds its whole key.
uint64_t hashOf(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) {
    hash = (hash ^ byte) * 0x100000001b3;
  }
  return hash;
}

std::string digitsOf(uint64_t number) {
  std::string digits(kDigits, '0');
  for (size_t position = kDigits; position-- > 0; number /= 16) {
    digits[position] = kHexDigits[number % 16];
  }
  return digits;
}

std::string shardName(uint64_t hash) {
  return digitsOf(hash % kShards).substr(kDigits - 2);
}

std::string headerFor(std::string_view key) {
  return std::string(kVersion).append(digitsOf(key.size())).append(key);
}

std::string encode(std::string_view key, std::string_view code) {
  const std::string contents = headerFor(key).append(code);
  return contents + digitsOf(hashOf(contents));
}

std::optional<std::string> decode(std::string_view key, std::string_view entry) {
  const std::string header = headerFor(key);
  if (entry.size() < header.size() + kDigits || !entry.starts_with(header)) {
    return std::nullopt;
  }
  const std::string_view contents = entry.substr(0, entry.size() - kDigits);
  if (!entry.ends_with(digitsOf(hashOf(contents)))) {
    return std::nullopt;
  }
  return std::string(contents.substr(header.size()));
}

/// Entries, and the drafts that killed processes have left. The folder may have had other uses.
std::vector<PrivateFolder::File> ownFiles(const PrivateFolder& shard) {
  std::vector<PrivateFolder::File> files = shard.files();
  std::erase_if(files, [](const PrivateFolder::File& file) {
    const bool isEntryOrDraft = file.name.size() == kDigits || file.name.ends_with(".draft");
    return !isEntryOrDraft || file.name.find_first_not_of(kHexDigits) < kDigits;
  });
  return files;
}

void shrink(const PrivateFolder& shard, int64_t maxBytes) {
  std::vector<PrivateFolder::File> files = ownFiles(shard);
  std::ranges::sort(files, std::greater(), [](const PrivateFolder::File& file) {
    return std::tuple(file.lastUse.tv_sec, file.lastUse.tv_nsec);
  });
  int64_t bytes = 0;
  for (const PrivateFolder::File& file : files) {
    bytes += file.diskBytes;
    if (bytes > maxBytes) {
      shard.remove(file.name);
    }
  }
}

void forEachShard(const std::filesystem::path& kernels,
                  const std::function<void(const PrivateFolder&)>& visit) {
  for (uint64_t shard = 0; shard < kShards; ++shard) {
    try {
      visit(PrivateFolder::open(kernels, IfMissing::Fail)
                .subfolder(shardName(shard), IfMissing::Fail));
    } catch (const std::system_error&) {
      continue;  // It is missing, or not ours.
    }
  }
}

}  // namespace

DiskCache::DiskCache(const std::filesystem::path& folder, int64_t maxBytes)
    : kernels_(folder / "kernels"), shardBytes_(maxBytes / static_cast<int64_t>(kShards)) {}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  const uint64_t hash = hashOf(key);
  try {
    const PrivateFolder kernels = PrivateFolder::open(kernels_, IfMissing::Fail);
    const PrivateFolder shard = kernels.subfolder(shardName(hash), IfMissing::Fail);
    return decode(key, shard.read(digitsOf(hash), shardBytes_));
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

void DiskCache::store(std::string_view key, std::string_view code) const {
  const uint64_t hash = hashOf(key);
  const std::string entry = encode(key, code);
  if (std::ssize(entry) > shardBytes_) {
    return;
  }
  try {
    const PrivateFolder kernels = PrivateFolder::open(kernels_, IfMissing::Create);
    const PrivateFolder shard = kernels.subfolder(shardName(hash), IfMissing::Create);
    shard.write(digitsOf(hash), entry);
    shrink(shard, shardBytes_);
  } catch (const std::system_error&) {
    return;  // The next process compiles the kernel again.
  }
}

DiskCache::Usage DiskCache::usage() const {
  Usage total;
  forEachShard(kernels_, [&](const PrivateFolder& shard) {
    for (const PrivateFolder::File& file : ownFiles(shard)) {
      total.entries += file.name.size() == kDigits ? 1 : 0;
      total.bytes += file.diskBytes;
    }
  });
  return total;
}

void DiskCache::clear() const {
  forEachShard(kernels_, [](const PrivateFolder& shard) { shrink(shard, -1); });
}

std::optional<std::string> DiskCache::findObstacle() const {
  try {
    const PrivateFolder kernels = PrivateFolder::open(kernels_, IfMissing::Create);
    kernels.write("fusewire-probe", kVersion);
    kernels.remove("fusewire-probe");
    return std::nullopt;
  } catch (const std::system_error& failure) {
    if (failure.code() == std::errc::operation_not_permitted) {
      return fmt::format("another user owns {}, or may write to it", kernels_.string());
    }
    return fmt::format("cannot write to {}: {}", kernels_.string(), failure.code().message());
  }
}

}  // namespace fusewire
