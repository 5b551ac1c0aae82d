// Calls a kernel with packed arguments, and has the compiler describe its parameters to launch.py.
#pragma once
#include <utility>

namespace emulator {

// 'i' for any integer, bool or enum; 'f' floating point; 'p' pointer; 'V' anything else.
template <class T>
constexpr char kind_of = std::is_integral_v<T> || std::is_enum_v<T> ? 'i'
                         : std::is_floating_point_v<T>              ? 'f'
                         : std::is_pointer_v<T>                     ? 'p'
                                                                    : 'V';

// Receives a parameter and then, if it is a struct, each scalar inside it.
using TypeSink = void (*)(bool is_field, char kind, int size, char pointee_kind, int pointee_size);

template <class T>
void report_type(TypeSink sink, bool is_field) {
  using Pointee = std::remove_cv_t<std::remove_pointer_t<T>>;
  using ReportedPointee = std::conditional_t<std::is_void_v<Pointee>, uint3, Pointee>;  // void is opaque
  sink(is_field, kind_of<T>, sizeof(T), kind_of<ReportedPointee>, sizeof(ReportedPointee));
}

// Converts to anything but an aggregate, so that brace elision walks it through nested structs and arrays.
struct FieldProbe {
  TypeSink sink;

  template <class T, class = std::enable_if_t<!std::is_aggregate_v<T>>>
  EMULATOR_UNCHECKED operator T() const {
    report_type<T>(sink, true);
    return T();
  }
};

template <class Struct, class... Probes>
auto accepts_probes(int) -> decltype(void(Struct{Probes{}...}), std::true_type{});
template <class Struct, class... Probes>
std::false_type accepts_probes(long);

// Initialises a Struct from as many probes as it accepts.
template <class Struct, class... Probes>
EMULATOR_UNCHECKED void report_fields(TypeSink sink) {
  if constexpr (decltype(accepts_probes<Struct, Probes..., FieldProbe>(0))::value)
    report_fields<Struct, Probes..., FieldProbe>(sink);
  else
    (void)Struct{Probes{sink}...};
}

template <class T>
void report_parameter(TypeSink sink) {
  report_type<T>(sink, false);
  if constexpr (std::is_aggregate_v<T>) report_fields<T>(sink);
}

template <class... Parameters>
void report_parameters(void (*)(Parameters...), TypeSink sink) {
  (report_parameter<Parameters>(sink), ...);
}

template <class T>
EMULATOR_UNCHECKED T unpack_argument(void* const* arguments, size_t index) {
  T value;
  __builtin_memcpy((void*)&value, arguments[index], sizeof(T));
  return value;
}

template <class... Parameters, size_t... indices>
void call_kernel(void (*kernel)(Parameters...), void* const* arguments, std::index_sequence<indices...>) {
  kernel(unpack_argument<Parameters>(arguments, indices)...);
}

template <class... Parameters>
void call_kernel(void (*kernel)(Parameters...), void* const* arguments) {
  call_kernel(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

}  // namespace emulator

#define EMULATOR_EXPORT extern "C" __attribute__((visibility("default")))

// The __shared__ variables lie at fixed offsets from this one.
extern "C" {
thread_local char emulator_shared_origin;
}

EMULATOR_EXPORT char* emulator_shared_origin_address() { return &emulator_shared_origin; }

#define EMULATOR_ENTRY_POINT(...)                                                            \
  EMULATOR_EXPORT void emulator_run_thread(void* const* arguments) {                         \
    emulator::call_kernel(&__VA_ARGS__, arguments);                                                 \
  }                                                                                          \
  EMULATOR_EXPORT void emulator_report_parameters(emulator::TypeSink sink) {                 \
    emulator::report_parameters(&__VA_ARGS__, sink);                                         \
  }
