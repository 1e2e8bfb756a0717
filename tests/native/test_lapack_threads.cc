// Turns of LAPACK, on stand-ins for the thread settings of each library.
#include <doctest/doctest.h>

#include <map>
#include <thread>

#include "cpu/dense/lapack_threads.h"
#include "system_lapack.h"

using namespace jax_sla;

namespace {

using Symbols = std::map<std::string, void*>;

int of_process = 8;
thread_local int of_thread = 8;

void* address(auto function) { return reinterpret_cast<void*>(+function); }

void* const kGetOfProcess = address([] { return of_process; });
void* const kSetOfProcess = address([](int count) { of_process = count; });
void* const kGetOfThread = address([] { return of_thread; });
void* const kSetOfThread = address([](int count) { of_thread = count; });

struct Library {
  explicit Library(Symbols symbols) {
    find_thread_control([&](const std::string& name) { return symbols[name]; });
  }
  ~Library() {
    if (!load_system_lapack()) find_thread_control([](const std::string&) { return nullptr; });
  }
};

// The threads that LAPACK would use for a call from a helper, which must get its setting back.
int threads_in(LapackTurn::Kind kind) {
  const LapackTurn turn(kind);
  int found = 0;
  std::thread([&] {
    {
      const LapackCall call;
      found = std::min(of_process, of_thread);
    }
    CHECK(of_thread == 8);
  }).join();
  return found;
}

}  // namespace

TEST_CASE("our threads all call a library that a serial turn can hold to one of its own") {
  const Symbols mkl{{"MKL_Get_Max_Threads", kGetOfProcess}, {"MKL_Set_Num_Threads", kSetOfProcess}};
  const Symbols openblas{{"scipy_openblas_get_parallel", address([] { return 1; })},
                         {"scipy_openblas_get_num_threads", kGetOfProcess},
                         {"scipy_openblas_set_num_threads", kSetOfProcess}};
  const Symbols on_openmp{{"openblas_get_parallel", address([] { return 2; })},
                          {"omp_get_max_threads", kGetOfThread},
                          {"omp_set_num_threads", kSetOfThread}};
  const Symbols accelerate{{"BLASGetThreading", kGetOfThread}, {"BLASSetThreading", kSetOfThread}};
  for (const Symbols& symbols : {mkl, openblas, on_openmp, accelerate}) {
    const Library library(symbols);
    CHECK(most_lapack_callers() > 1);
    CHECK(threads_in(LapackTurn::kSerial) == 1);
    CHECK(threads_in(LapackTurn::kThreaded) == 8);
    CHECK(of_process == 8);
  }
}

TEST_CASE("without a setting, only Accelerate is known to allow many callers") {
  const auto callers = [](Symbols symbols) { return Library(symbols), most_lapack_callers(); };
  CHECK(callers({{"dgemm$NEWLAPACK", kGetOfProcess}}) > 1);
  CHECK(callers({{"openblas_get_parallel", address([] { return 0; })}}) == 1);
  CHECK(callers({}) == 1);
}
