// A TensorFlow PluggableDevice called EXAMPLE, with a few float32 kernels. Its memory is the host's, and
// each call has finished when it returns, so its streams and events hold nothing.
//
// To plant a fault for Tensorproof to find, build it with -DFAULT=SHORT_COPY or another of these.
enum { NONE, WRONG_KERNEL, SHORT_COPY, EARLY_COPY, SEGFAULT };
#ifndef FAULT
#define FAULT NONE
#endif

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"
#include "tensorflow/c/kernels.h"

#define DEVICE "EXAMPLE"
#define ALIGNMENT 64
#define MOST_AXES 254

typedef const SP_Device* Device;
typedef SP_DeviceMemoryBase Memory;

// Copies

// EARLY_COPY: an upload that was reported as done, and reaches the device only when the host next waits.
typedef struct Late {
  struct Late* next;
  void* to;
  uint64_t size;
  char bytes[];
} Late;
static Late* late;
static pthread_mutex_t late_lock = PTHREAD_MUTEX_INITIALIZER;

static void copy_later(void* to, const void* from, uint64_t size) {
  Late* copy = malloc(sizeof(Late) + size);
  memcpy(copy->bytes, from, size);
  pthread_mutex_lock(&late_lock);
  copy->next = late, copy->to = to, copy->size = size;
  late = copy;
  pthread_mutex_unlock(&late_lock);
}

static void finish_copies(void) {
  pthread_mutex_lock(&late_lock);
  for (Late* copy; (copy = late); free(copy)) {
    memcpy(copy->to, copy->bytes, copy->size);
    late = copy->next;
  }
  pthread_mutex_unlock(&late_lock);
}

static void upload_now(Device device, Memory* to, const void* from, uint64_t size, TF_Status* status) {
  if (FAULT == SHORT_COPY) size -= size % 16;  // Only whole vectors are moved.
  if (FAULT == EARLY_COPY) copy_later(to->opaque, from, size);
  else memcpy(to->opaque, from, size);
}

static void download_now(Device device, void* to, const Memory* from, uint64_t size, TF_Status* status) {
  finish_copies();
  memcpy(to, from->opaque, size);
}

static void copy_now(Device device, Memory* to, const Memory* from, uint64_t size, TF_Status* status) {
  memcpy(to->opaque, from->opaque, size);
}

static void upload(Device device, SP_Stream stream, Memory* to, const void* from, uint64_t size, TF_Status* s) {
  upload_now(device, to, from, size, s);
}

static void download(Device device, SP_Stream stream, void* to, const Memory* from, uint64_t size, TF_Status* s) {
  download_now(device, to, from, size, s);
}

static void copy(Device device, SP_Stream stream, Memory* to, const Memory* from, uint64_t size, TF_Status* s) {
  copy_now(device, to, from, size, s);
}

// Memory

static void* allocate_on_host(Device device, uint64_t size) {
  void* memory;
  return posix_memalign(&memory, ALIGNMENT, size) ? NULL : memory;
}

static void free_on_host(Device device, void* memory) { free(memory); }

static void allocate(Device device, uint64_t size, int64_t space, Memory* memory) {
  *memory = (Memory){SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, .opaque = allocate_on_host(device, size), .size = size};
  // So that a read of what was never written gives the same result in every run.
  if (memory->opaque) memset(memory->opaque, 0, size);
}

static void deallocate(Device device, Memory* memory) {
  finish_copies();
  free(memory->opaque);
}

static TF_Bool get_statistics(Device device, SP_AllocatorStats* statistics) { return false; }

static TF_Bool get_usage(Device device, int64_t* free, int64_t* total) {
  *free = *total = 1 << 30;
  return true;
}

static void set_bytes(Device device, SP_Stream stream, Memory* to, uint8_t byte, uint64_t size, TF_Status* s) {
  memset(to->opaque, byte, size);
}

static void set_words(Device device, SP_Stream stream, Memory* to, uint32_t word, uint64_t size, TF_Status* s) {
  for (uint64_t at = 0; at < size / 4; at++) ((uint32_t*)to->opaque)[at] = word;
}

static void set_zeros(Device device, SP_Stream stream, Memory* to, uint64_t size, TF_Status* s) {
  memset(to->opaque, 0, size);
}

// The device

// For each callback that has nothing to do and returns nothing, whatever its arguments.
static void do_nothing(void) {}
#define NOTHING ((void*)do_nothing)

static SE_EventStatus get_event_status(Device device, SP_Event event) { return SE_EVENT_COMPLETE; }

static TF_Bool call_host(Device device, SP_Stream stream, SE_StatusCallbackFn callback, void* argument) {
  TF_Status* status = TF_NewStatus();
  callback(argument, status);
  TF_DeleteStatus(status);
  return true;
}

static void create_executor(const SP_Platform* platform, SE_CreateStreamExecutorParams* params, TF_Status* s) {
  *params->stream_executor = (SP_StreamExecutor){
      SP_STREAMEXECUTOR_STRUCT_SIZE,
      .allocate = allocate, .deallocate = deallocate,
      .host_memory_allocate = allocate_on_host, .host_memory_deallocate = free_on_host,
      .get_allocator_stats = get_statistics, .device_memory_usage = get_usage,
      .memcpy_htod = upload, .memcpy_dtoh = download, .memcpy_dtod = copy,
      .sync_memcpy_htod = upload_now, .sync_memcpy_dtoh = download_now, .sync_memcpy_dtod = copy_now,
      .mem_zero = set_zeros, .memset = set_bytes, .memset32 = set_words,
      .get_event_status = get_event_status, .host_callback = call_host,
      .create_stream = NOTHING, .destroy_stream = NOTHING, .get_stream_status = NOTHING,
      .create_stream_dependency = NOTHING, .synchronize_all_activity = NOTHING,
      .create_event = NOTHING, .destroy_event = NOTHING, .record_event = NOTHING,
      .wait_for_event = NOTHING, .block_host_for_event = NOTHING,
      .create_timer = NOTHING, .destroy_timer = NOTHING, .start_timer = NOTHING, .stop_timer = NOTHING,
  };
}

static void count_devices(const SP_Platform* platform, int* count, TF_Status* status) { *count = 1; }

static void create_device(const SP_Platform* platform, SE_CreateDeviceParams* params, TF_Status* status) {
  *params->device = (SP_Device){SP_DEVICE_STRUCT_SIZE, .ordinal = params->ordinal};
}

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status* status) {
  *params->platform = (SP_Platform){SP_PLATFORM_STRUCT_SIZE, .name = DEVICE "_PLATFORM", .type = DEVICE};
  *params->platform_fns = (SP_PlatformFns){
      SP_PLATFORM_FNS_STRUCT_SIZE,
      .get_device_count = count_devices, .create_device = create_device, .destroy_device = NOTHING,
      .create_device_fns = NOTHING, .destroy_device_fns = NOTHING,
      .create_stream_executor = create_executor, .destroy_stream_executor = NOTHING,
      .create_timer_fns = NOTHING, .destroy_timer_fns = NOTHING,
  };
  params->destroy_platform = NOTHING;
  params->destroy_platform_fns = NOTHING;
}

// Kernels

// One run of a kernel. `finish` reports its status and frees its tensors.
typedef struct {
  TF_OpKernelContext* context;
  TF_Status* status;
  TF_Tensor *x, *y, *result;
} Call;

static Call begin(TF_OpKernelContext* context) {
  Call call = {context, TF_NewStatus()};
  TF_GetInput(context, 0, &call.x, call.status);
  if (TF_NumInputs(context) > 1) TF_GetInput(context, 1, &call.y, call.status);
  return call;
}

static void refuse(Call* call, const char* why) { TF_SetStatus(call->status, TF_INVALID_ARGUMENT, why); }

// The number of elements to fill, which is 0 after an error.
static int64_t allocate_result(Call* call, const int64_t* shape, int rank) {
  int64_t count = 1;
  for (int axis = 0; axis < rank; axis++) count *= shape[axis];
  if (TF_GetCode(call->status) != TF_OK) return 0;
  call->result = TF_AllocateOutput(call->context, 0, TF_FLOAT, shape, rank, count * sizeof(float), call->status);
  return TF_GetCode(call->status) == TF_OK ? count : 0;
}

static void finish(Call* call) {
  if (TF_GetCode(call->status) != TF_OK) TF_OpKernelContext_Failure(call->context, call->status);
  TF_DeleteTensor(call->x), TF_DeleteTensor(call->y), TF_DeleteTensor(call->result);
  TF_DeleteStatus(call->status);
}

static float* values(const TF_Tensor* tensor) { return TF_TensorData(tensor); }

// The tensor's length along an axis of a result of that rank, with the last axes aligned.
static int64_t length(const TF_Tensor* tensor, int axis, int rank) {
  axis -= rank - TF_NumDims(tensor);
  return axis < 0 ? 1 : TF_Dim(tensor, axis);
}

// The element that broadcasting puts at a place in a result of that shape.
static float broadcast(const TF_Tensor* tensor, const int64_t* shape, int rank, int64_t place) {
  int64_t offset = 0, stride = 1;
  for (int axis = rank - 1; axis >= 0; place /= shape[axis--]) {
    offset += place % length(tensor, axis, rank) * stride;
    stride *= length(tensor, axis, rank);
  }
  return values(tensor)[offset];
}

// An op of one input gets it as both operands.
static void elementwise(TF_OpKernelContext* context, float (*formula)(float, float)) {
  Call call = begin(context);
  const TF_Tensor *x = call.x, *y = call.y ? call.y : call.x;
  int rank = TF_NumDims(x) > TF_NumDims(y) ? TF_NumDims(x) : TF_NumDims(y);
  int64_t shape[MOST_AXES];
  for (int axis = 0; axis < rank; axis++) {
    int64_t left = length(x, axis, rank), right = length(y, axis, rank);
    if (left != right && left != 1 && right != 1) refuse(&call, "the shapes do not broadcast");
    shape[axis] = left == 1 ? right : left;
  }
  int64_t count = allocate_result(&call, shape, rank);
  for (int64_t at = 0; at < count; at++)
    values(call.result)[at] = formula(broadcast(x, shape, rank, at), broadcast(y, shape, rank, at));
  finish(&call);
}

static float sum(float x, float y) { return x + y; }
static float product(float x, float y) { return x * y; }
static float negative(float x, float same) { return -x; }
static float positive_part(float x, float same) {
  if (FAULT == WRONG_KERNEL) return x > 0 ? x : 0;  // NaN becomes 0.
  return x < 0 ? 0 : x;
}

static void add(void* kernel, TF_OpKernelContext* context) { elementwise(context, sum); }
static void multiply(void* kernel, TF_OpKernelContext* context) { elementwise(context, product); }
static void relu(void* kernel, TF_OpKernelContext* context) { elementwise(context, positive_part); }

static void negate(void* kernel, TF_OpKernelContext* context) {
  if (FAULT == SEGFAULT) {  // It looks at its first element, though an empty tensor may have no memory.
    Call call = begin(context);
    volatile float* first = TF_TensorElementCount(call.x) ? values(call.x) : NULL;
    (void)*first;
    finish(&call);
  }
  elementwise(context, negative);
}

static void* create_matmul(TF_OpKernelConstruction* construction) {
  TF_Bool* transposed = calloc(2, sizeof(TF_Bool));
  TF_Status* status = TF_NewStatus();
  TF_OpKernelConstruction_GetAttrBool(construction, "transpose_a", &transposed[0], status);
  TF_OpKernelConstruction_GetAttrBool(construction, "transpose_b", &transposed[1], status);
  if (TF_GetCode(status) != TF_OK) TF_OpKernelConstruction_Failure(construction, status);
  TF_DeleteStatus(status);
  return transposed;
}

static void matmul(void* kernel, TF_OpKernelContext* context) {
  const TF_Bool* transposed = kernel;
  Call call = begin(context);
  if (TF_NumDims(call.x) != 2 || TF_NumDims(call.y) != 2) {
    refuse(&call, "the inputs must be matrices");
  } else {
    int64_t rows = TF_Dim(call.x, transposed[0]), inner = TF_Dim(call.x, !transposed[0]);
    int64_t columns = TF_Dim(call.y, !transposed[1]);
    if (inner != TF_Dim(call.y, transposed[1])) refuse(&call, "the inner lengths differ");
    int64_t count = allocate_result(&call, (int64_t[]){rows, columns}, 2);
    const float *x = values(call.x), *y = values(call.y);
    for (int64_t at = 0; at < count; at++) {
      int64_t row = at / columns, column = at % columns;
      double total = 0;
      for (int64_t k = 0; k < inner; k++)
        total += (double)x[transposed[0] ? k * rows + row : row * inner + k] *
                 y[transposed[1] ? column * inner + k : k * columns + column];
      values(call.result)[at] = total;
    }
  }
  finish(&call);
}

static void register_kernel(const char* op, void* (*create)(TF_OpKernelConstruction*),
                            void (*compute)(void*, TF_OpKernelContext*)) {
  TF_Status* status = TF_NewStatus();
  TF_KernelBuilder* builder = TF_NewKernelBuilder(op, DEVICE, create, compute, free);
  TF_KernelBuilder_TypeConstraint(builder, "T", TF_FLOAT, status);
  TF_RegisterKernelBuilder(op, builder, status);
  if (TF_GetCode(status) != TF_OK) abort();
  TF_DeleteStatus(status);
}

void TF_InitKernel() {
  register_kernel("AddV2", NULL, add);
  register_kernel("Mul", NULL, multiply);
  register_kernel("Neg", NULL, negate);
  register_kernel("Relu", NULL, relu);
  register_kernel("MatMul", create_matmul, matmul);
}
