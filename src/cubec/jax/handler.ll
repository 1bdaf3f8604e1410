; The function that XLA calls. It passes the call frame to Python, and makes XLA's error from what that returns.
;
; A ctypes callback would not do. If Ctrl-C raises before its `try` begins, it returns an arbitrary pointer, and if
; Python has ended, it ends XLA's thread.

%Frame = type { i64, ptr, ptr }                         ; XLA_FFI_CallFrame, as far as `api`
%Api = type { i64, ptr, { i64, ptr, i32, i32 }, ptr, ptr }   ; XLA_FFI_Api, as far as XLA_FFI_Error_Create
%ErrorArgs = type { i64, ptr, ptr, i32 }

@cubec_xla_callback = global ptr null   ; takes the frame's address, and returns None or a message; null at exit
@cubec_xla_calls = global i64 0         ; those in progress
@environment = internal global [8 x i64] zeroinitializer   ; room for any C library's fenv_t

@format = internal constant [2 x i8] c"K\00"
@interrupted = internal constant [32 x i8] c"cubec: the call was interrupted\00"
@exiting = internal constant [25 x i8] c"cubec: Python is exiting\00"

@_Py_NoneStruct = external global i8

declare ptr @PyBytes_AsString(ptr)
declare void @PyErr_Clear()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)
declare i32 @fegetenv(ptr)
declare i32 @fesetenv(ptr)

define void @cubec_xla_start(ptr %callback) nounwind {
  call i32 @fegetenv(ptr @environment)
  store ptr %callback, ptr @cubec_xla_callback
  ret void
}

define ptr @cubec_xla_handler(ptr %frame) nounwind {
entry:
  %theirs = alloca [8 x i64]
  atomicrmw add ptr @cubec_xla_calls, i64 1 seq_cst
  %callback = load atomic ptr, ptr @cubec_xla_callback seq_cst, align 8
  %closed = icmp eq ptr %callback, null
  br i1 %closed, label %refuse, label %run
refuse:
  %refusal = call ptr @error(ptr %frame, ptr @exiting)
  br label %end
run:
  ; XLA flushes subnormals to zero. Kernels, the compiler and any thread that starts here would inherit that.
  call i32 @fegetenv(ptr %theirs)
  call i32 @fesetenv(ptr @environment)
  %lock = call i32 @PyGILState_Ensure()
  %outcome = call ptr @call_python(ptr %callback, ptr %frame)
  call void @PyGILState_Release(i32 %lock)
  call i32 @fesetenv(ptr %theirs)
  br label %end
end:
  %error = phi ptr [ %refusal, %refuse ], [ %outcome, %run ]
  atomicrmw sub ptr @cubec_xla_calls, i64 1 seq_cst
  ret ptr %error
}

define internal ptr @call_python(ptr %callback, ptr %frame) nounwind {
entry:
  %address = ptrtoint ptr %frame to i64
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %callback, ptr @format, i64 %address)
  %has.raised = icmp eq ptr %result, null
  br i1 %has.raised, label %raised, label %returned
returned:
  %is.none = icmp eq ptr %result, @_Py_NoneStruct
  br i1 %is.none, label %done, label %failed
failed:
  %message = call ptr @PyBytes_AsString(ptr %result)
  %failure = call ptr @error(ptr %frame, ptr %message)
  br label %done
done:
  %error = phi ptr [ null, %returned ], [ %failure, %failed ]
  call void @Py_DecRef(ptr %result)
  ret ptr %error
raised:
  call void @PyErr_Clear()
  %interruption = call ptr @error(ptr %frame, ptr @interrupted)
  ret ptr %interruption
}

; XLA copies the message. 28 is the size up to the end of the last field, and 9 is FAILED_PRECONDITION.
define internal ptr @error(ptr %frame, ptr %message) nounwind {
  %args = alloca %ErrorArgs
  %filled = insertvalue %ErrorArgs { i64 28, ptr null, ptr null, i32 9 }, ptr %message, 2
  store %ErrorArgs %filled, ptr %args
  %api.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %api = load ptr, ptr %api.at
  %create.at = getelementptr %Api, ptr %api, i32 0, i32 4
  %create = load ptr, ptr %create.at
  %error = call ptr %create(ptr %args)
  ret ptr %error
}
