#include "fuser/cache/disk_cache.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "fuser/cache/build_id.h"

namespace fusewire {
namespace {

namespace fs = std::filesystem;

using ::testing::AnyOf;
using ::testing::Eq;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Optional;
using ::testing::SizeIs;

class Disk : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root); }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
      if (!entry.is_directory()) {
        found.push_back(entry.path());
      }
    }
    return found;
  }

  static std::string contentsOf(const fs::path& file) {
    std::ostringstream contents;
    contents << std::ifstream(file).rdbuf();
    return contents.str();
  }

  static fs::path makeFolder() {
    std::string name = fs::temp_directory_path() / "fusewire-XXXXXX";
    return mkdtemp(name.data());
  }

  const fs::path root = makeFolder();
  const fs::path folder = root / "not yet" / "there";
  const DiskCache cache{folder};
};

TEST_F(Disk, GivesBackWhatWasStoredUnderThatKey) {
  const std::string code("a\0b\xff", 4);
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.store("key", code);
  EXPECT_EQ(DiskCache(folder).find("key"), code);
  EXPECT_EQ(cache.find("other key"), std::nullopt);
  EXPECT_EQ(cache.usage().entries, 1);
}

TEST_F(Disk, MakesNothingThatOtherUsersCanRead) {
  const mode_t before = umask(0);
  cache.store("key", "code");
  umask(before);
  ASSERT_THAT(files(), SizeIs(1));
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
    EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << entry;
  }
}

TEST_F(Disk, AnyChangedOrMissingByteMakesAMiss) {
  cache.store("key", "code");
  const fs::path file = files().at(0);
  const std::string whole = contentsOf(file);
  for (size_t position = 0; position < whole.size(); ++position) {
    std::string changed = whole;
    changed[position] ^= 1;
    for (const std::string& damaged : {changed, whole.substr(0, position), whole + "0"}) {
      std::ofstream(file) << damaged;
      EXPECT_EQ(cache.find("key"), std::nullopt) << damaged;
    }
  }
  cache.store("key", "new code");
  EXPECT_EQ(cache.find("key"), "new code");
}

TEST_F(Disk, AnEntryUnderAnotherKeysNameIsAMiss) {
  cache.store("key", "code");
  const fs::path file = files().at(0);
  fs::remove(file);
  cache.store("kez", "evil");
  fs::rename(files().at(0), file);
  EXPECT_EQ(cache.find("key"), std::nullopt);
}

TEST_F(Disk, WhatOthersMayWriteToIsNotTrusted) {
  cache.store("key", "code");
  const fs::path file = files().at(0);
  for (const fs::path& path : {file, file.parent_path(), folder / "kernels"}) {
    fs::permissions(path, fs::perms::group_write, fs::perm_options::add);
    EXPECT_EQ(cache.find("key"), std::nullopt) << path;
    fs::permissions(path, fs::perms::group_write, fs::perm_options::remove);
    EXPECT_EQ(cache.find("key"), "code");
  }
}

TEST_F(Disk, WhatAnotherUserOwnsIsNotTrusted) {
  cache.store("key", "code");
  if (chown(files().at(0).c_str(), geteuid() + 1, -1) != 0) {
    GTEST_SKIP() << "only root can give a file away";
  }
  EXPECT_EQ(cache.find("key"), std::nullopt);
  ASSERT_EQ(chown((folder / "kernels").c_str(), geteuid() + 1, -1), 0);
  EXPECT_THAT(cache.findObstacle(), Optional(HasSubstr("another user")));
}

TEST_F(Disk, ALinkOrAPipeIsAMissAndIsReplaced) {
  cache.store("key", "code");
  const fs::path file = files().at(0);
  fs::rename(file, root / "elsewhere");
  fs::create_symlink(root / "elsewhere", file);
  EXPECT_EQ(cache.find("key"), std::nullopt);
  fs::remove(file);
  ASSERT_EQ(mkfifo(file.c_str(), S_IRWXU), 0);
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.store("key", "new code");
  EXPECT_EQ(cache.find("key"), "new code");
}

TEST_F(Disk, StaysWithinItsSizeAndKeepsWhatIsInUse) {
  constexpr int64_t kMaxBytes = int64_t{4} << 20;
  const DiskCache small(folder, kMaxBytes);
  const std::string code(10'000, 'x');
  small.store("favourite", code);
  for (int count = 0; count < 1000; ++count) {
    small.store(std::to_string(count), code);
    ASSERT_TRUE(small.find("favourite")) << count;
  }
  EXPECT_LE(small.usage().bytes, kMaxBytes);
  EXPECT_GT(small.usage().bytes, kMaxBytes / 2);
}

TEST_F(Disk, ClearingLeavesOtherFilesAlone) {
  cache.store("key", "code");
  const fs::path notes = files().at(0).parent_path() / "notes.txt";
  std::ofstream(notes) << "mine";
  cache.clear();
  EXPECT_EQ(files(), std::vector{notes});
}

TEST_F(Disk, AFolderThatCannotBeMadeIsNoError) {
  std::ofstream(root / "file") << "in the way";
  const DiskCache blocked(root / "file" / "cache");
  blocked.store("key", "code");
  EXPECT_EQ(blocked.find("key"), std::nullopt);
  EXPECT_THAT(blocked.findObstacle(), Optional(HasSubstr("Not a directory")));
}

TEST_F(Disk, ALimitOnFileSizesDoesNotEndTheProcess) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tiny{.rlim_cur = 10, .rlim_max = before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tiny);
  cache.store("key", "code");
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_THAT(files(), IsEmpty());
}

TEST_F(Disk, AKilledWriterLeavesTheOldEntryOrTheNew) {
  const std::string before(200'000, 'a');
  const std::string after(200'000, 'b');
  for (int round = 0; round < 20; ++round) {
    cache.store("key", before);
    const pid_t writer = fork();
    ASSERT_GE(writer, 0);
    if (writer == 0) {
      while (true) {
        cache.store("key", after);
      }
    }
    std::this_thread::sleep_for(std::chrono::microseconds(500 + 170 * round));
    kill(writer, SIGKILL);
    waitpid(writer, nullptr, 0);
    EXPECT_THAT(cache.find("key"), Optional(AnyOf(Eq(before), Eq(after))));
  }
  cache.clear();
  EXPECT_THAT(files(), IsEmpty());
}

TEST_F(Disk, ThreadsShareEntries) {
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&] {
      for (int round = 0; round < 100; ++round) {
        const std::string key = std::to_string(round % 5);
        cache.store(key, "code of " + key);
        EXPECT_EQ(cache.find(key), "code of " + key);
      }
    });
  }
}

TEST(BuildId, IsTheLinkersHash) {
  EXPECT_THAT(buildId(), SizeIs(20));
}

}  // namespace
}  // namespace fusewire
