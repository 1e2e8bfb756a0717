// A bounded list, from which the memo that has gone unused for longest is dropped.
#include "cpu/direct/pivoting/memo.h"

#include <list>
#include <mutex>

#include "cpu/memory_limit.h"

namespace jax_sla {
namespace {

struct KeptMemo {
  Memo::Key key;
  std::vector<std::byte> values;
  std::shared_ptr<const void> result;
  double bytes;
};

struct Memos {
  // The newest few may pass `kModestBytes`, since one large matrix needs them all at once.
  static constexpr double kModestBytes = 256 << 20;
  static constexpr size_t kForOneMatrix = 3, kMost = 4096;

  std::mutex mutex;
  std::list<KeptMemo> newest_first;
  double bytes = 0;

  bool is_too_full() const {
    const size_t count = newest_first.size();
    return count > kMost || bytes > memory_limit() / 4.0 ||
           (count > kForOneMatrix && bytes > kModestBytes);
  }
};

// Never destroyed, since a solve may still be running while the process exits.
Memos& memos() {
  static Memos* const instance = new Memos;
  return *instance;
}

}  // namespace

Memo::Memo(const DirectJob& job, std::span<const std::byte> values, int kind)
    : key_{0, values.size(), kind, job.structure, job.dtype}, values_(values) {
  std::memcpy(&key_.pattern, job.plan.summary[0].fingerprint, sizeof key_.pattern);
  for (size_t k = 0; k < values.size(); k += values.size() / 256 | 1) {
    key_.sample = key_.sample * 31 + static_cast<uint64_t>(values[k]);
  }
}

std::shared_ptr<const void> Memo::find() const {
  Memos& all = memos();
  const std::lock_guard lock(all.mutex);
  const auto found = std::ranges::find_if(all.newest_first, [&](const KeptMemo& memo) {
    return memo.key == key_ && memo.values.size() == values_.size() &&
           (values_.empty() || !std::memcmp(memo.values.data(), values_.data(), values_.size()));
  });
  if (found == all.newest_first.end()) return nullptr;
  all.newest_first.splice(all.newest_first.begin(), all.newest_first, found);
  return found->result;
}

void Memo::keep(std::shared_ptr<const void> result, double bytes) const {
  KeptMemo memo{key_, {values_.begin(), values_.end()}, std::move(result), bytes + values_.size()};
  Memos& all = memos();
  const std::lock_guard lock(all.mutex);
  all.newest_first.push_front(std::move(memo));
  all.bytes += all.newest_first.front().bytes;
  for (; !all.newest_first.empty() && all.is_too_full(); all.newest_first.pop_back()) {
    all.bytes -= all.newest_first.back().bytes;
  }
}

}  // namespace jax_sla
