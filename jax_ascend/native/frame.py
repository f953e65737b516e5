"""The offsets, in bytes, of what a handler uses in the structs of XLA's `xla/ffi/api/c_api.h`."""

API_VERSION = (0, 3)  # Major and minor. XLA accepts a version for at least a year.
METADATA_EXTENSION = 1

OFFSETS = {
    "CallFrame.extension_start": 8,
    "CallFrame.api": 16,
    "CallFrame.ctx": 24,
    "CallFrame.args.args": 72,
    "CallFrame.rets.rets": 112,
    "CallFrame.future": 168,
    "Metadata_Extension.extension_base.type": 8,
    "Metadata_Extension.metadata": 24,
    "Metadata.api_version.major_version": 24,
    "Metadata.api_version.minor_version": 28,
    "Buffer.data": 24,
    "Buffer.dims": 40,
    "Api.XLA_FFI_Error_Destroy": 64,
    "Api.XLA_FFI_ThreadPool_Schedule": 136,
    "Api.XLA_FFI_ThreadPool_NumThreads": 144,
    "Api.XLA_FFI_Future_Create": 152,
    "Api.XLA_FFI_Future_SetAvailable": 160,
    # Every function takes a struct of its size, a null extension, and then one word for each field.
    "Error_Destroy_Args.error": 16,
    "ThreadPool_Schedule_Args.ctx": 16,
    "ThreadPool_Schedule_Args.task": 24,
    "ThreadPool_Schedule_Args.data": 32,
    "ThreadPool_NumThreads_Args.ctx": 16,
    "ThreadPool_NumThreads_Args.num_threads": 24,
    "Future_Create_Args.future": 16,
    "Future_SetAvailable_Args.future": 16,
}
