; Kernels run on stacks of the pool's own. Wide vectors spill far more than the 32 KiB that a Python thread may
; have, or than Windows, macOS and musl give a thread. The compiler bounds a kernel's frame at half of a stack.
;
; A stack's first word is where the thread's own stack ends while a kernel runs, or else the next spare stack.

@STACK_BYTES = internal constant i64 8388608

@main_stack = internal global ptr null       ; for the watched launch
@spare_stacks = internal global ptr null     ; for the others: as many as have ever run at once
@spares_lock = internal global ptr null

declare ptr @llvm.stacksave()
declare void @llvm.stackrestore(ptr)

; A stack, or null.
define internal ptr @new_stack() nounwind {
  %bytes = load i64, ptr @STACK_BYTES
  %stack = call ptr @malloc(i64 %bytes)
  ret ptr %stack
}

; False if there is not the memory. A forked child keeps the main thread's stack, which it may be running under.
define internal i1 @reset_stacks() nounwind {
entry:
  %lock = call ptr @PyThread_allocate_lock()
  store ptr %lock, ptr @spares_lock
  %has.lock = icmp ne ptr %lock, null
  %old = load ptr, ptr @main_stack
  %had.stack = icmp ne ptr %old, null
  br i1 %had.stack, label %keep, label %allocate

keep:
  ret i1 %has.lock

allocate:
  %stack = call ptr @new_stack()
  store ptr %stack, ptr @main_stack
  %has.stack = icmp ne ptr %stack, null
  %ready = and i1 %has.lock, %has.stack
  ret i1 %ready
}

define internal ptr @borrow_stack() nounwind {
entry:
  %lock = load ptr, ptr @spares_lock
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %spare = load ptr, ptr @spare_stacks
  %none = icmp eq ptr %spare, null
  br i1 %none, label %allocate, label %take

allocate:
  %new = call ptr @new_stack()
  br label %done

take:
  %next = load ptr, ptr %spare
  store ptr %next, ptr @spare_stacks
  br label %done

done:
  %stack = phi ptr [ %new, %allocate ], [ %spare, %take ]
  call void @PyThread_release_lock(ptr %lock)
  ret ptr %stack
}

define internal void @return_stack(ptr %stack) nounwind {
  %lock = load ptr, ptr @spares_lock
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %next = load ptr, ptr @spare_stacks
  store ptr %next, ptr %stack
  store ptr %stack, ptr @spare_stacks
  call void @PyThread_release_lock(ptr %lock)
  ret void
}

; Calls %function(%argument) on the stack that grows down from %top, and first tells %home.at where this one ends.
; It is this small so that it keeps nothing in its frame while the stack pointer is elsewhere. The margin is for
; the words that a callee on Windows may write above its return address.
define internal void @call_on_stack(ptr %top, ptr %function, ptr %argument, ptr %home.at)
    nounwind noinline "frame-pointer"="all" {
  %home = call ptr @llvm.stacksave()
  store ptr %home, ptr %home.at
  %below = getelementptr i8, ptr %top, i64 -64
  call void @llvm.stackrestore(ptr %below)
  call void %function(ptr %argument)
  call void @llvm.stackrestore(ptr %home)
  ret void
}
