; Lets Python's signal handlers run during a long launch by its main thread, and stops the launch if one raises.
;
; A thread polls a flag before each call of a kernel, and a kernel that may run for long polls it too. A ticker
; thread sets the main thread's flag 20 times a second, and the main thread then runs the handlers of any signals
; that have come. If one raises, the flags of the main thread and of the workers stay set, and each poll says to
; stop. So the launch ends as any other does, with no thread left that uses its memory.

; A flag, and the function that a thread calls if it finds the flag set. That gives 1 for "stop".
%Poll = type { i64, ptr }

@main_poll = internal global %Poll zeroinitializer, align 128
@worker_poll = internal global %Poll zeroinitializer, align 128
@no_poll = internal global %Poll zeroinitializer, align 128

@main_thread = internal global %ulong 0
@watched = internal global ptr null          ; the main thread's launch, while it lasts
@python = internal global ptr null           ; the main thread's PyThreadState
@ticks = internal global %Counter zeroinitializer, align 128   ; since the last launch began; -1 with no ticker

declare i32 @PyErr_CheckSignals()
declare %ulong @PyThread_get_thread_ident()

define internal void @reset_watch(%ulong %main) nounwind {
  store %ulong %main, ptr @main_thread
  store ptr null, ptr @watched
  store i64 -1, ptr @ticks
  store ptr @ask_from_kernel, ptr getelementptr (%Poll, ptr @main_poll, i32 0, i32 1)
  store ptr @is_stopped, ptr getelementptr (%Poll, ptr @worker_poll, i32 0, i32 1)
  ret void
}

; Not so for another thread's launch, nor for one that a signal handler makes in the middle of the watched one.
define internal i1 @can_watch() nounwind {
  %self = call %ulong @PyThread_get_thread_ident()
  %main = load %ulong, ptr @main_thread
  %is.main = icmp eq %ulong %self, %main
  %watched = load atomic ptr, ptr @watched monotonic, align 8
  %free = icmp eq ptr %watched, null
  %can = and i1 %is.main, %free
  ret i1 %can
}

; Called with the GIL, as @start_thread must be.
define internal void @watch(ptr %launch) nounwind {
entry:
  store atomic i64 0, ptr @main_poll monotonic, align 8
  store atomic ptr %launch, ptr @watched release, align 8
  %ticks = atomicrmw xchg ptr @ticks, i64 0 acq_rel
  %unwatched = icmp slt i64 %ticks, 0
  br i1 %unwatched, label %start, label %done

start:
  %started = call i1 @start_thread(ptr @ticker, ptr null)
  br i1 %started, label %done, label %do.without

do.without:
  store atomic i64 -1, ptr @ticks monotonic, align 8
  br label %done

done:
  ret void
}

; The workers' flag is written only if it was set, so that it stays in their caches.
define internal void @end_watch() nounwind {
entry:
  store atomic ptr null, ptr @watched release, align 8
  %stopped = call i8 @is_stopped()
  %was.stopped = icmp ne i8 %stopped, 0
  br i1 %was.stopped, label %clear, label %done

clear:
  store atomic i64 0, ptr @worker_poll monotonic, align 8
  br label %done

done:
  ret void
}

define internal i8 @is_stopped() nounwind {
  %flag = load atomic i64, ptr @worker_poll monotonic, align 8
  %stopped = trunc i64 %flag to i8
  ret i8 %stopped
}

; The poll of thread %id of the pool, where 0 is the thread that launches.
define internal ptr @poll_of(ptr %launch, i64 %id) nounwind {
  %watched = load atomic ptr, ptr @watched monotonic, align 8
  %is.watched = icmp eq ptr %launch, %watched
  %is.owner = icmp eq i64 %id, 0
  %own = select i1 %is.owner, ptr @main_poll, ptr @worker_poll
  %poll = select i1 %is.watched, ptr %own, ptr @no_poll
  ret ptr %poll
}

; Polls outside a kernel, and gives whether to stop.
define internal i1 @must_stop(ptr %poll) nounwind {
entry:
  %flag = load atomic i64, ptr %poll monotonic, align 8
  %is.set = icmp ne i64 %flag, 0
  br i1 %is.set, label %whose, label %done

whose:
  %is.main = icmp eq ptr %poll, @main_poll
  br i1 %is.main, label %ask, label %done

ask:
  call void @run_handlers(ptr null)
  %stopped = call i8 @is_stopped()
  %raised = icmp ne i8 %stopped, 0
  br label %done

done:
  %stop = phi i1 [ false, %entry ], [ true, %whose ], [ %raised, %ask ]
  ret i1 %stop
}

; Python and Windows both check that they are on the thread's own stack, so this goes back to that.
define internal i8 @ask_from_kernel() nounwind {
  %unused = alloca ptr
  %stack = load ptr, ptr @main_stack
  %home = load ptr, ptr %stack
  call void @call_on_stack(ptr %home, ptr @run_handlers, ptr null, ptr %unused)
  %stopped = call i8 @is_stopped()
  ret i8 %stopped
}

; An exception stays set, and ctypes raises it when the launch returns.
define internal void @run_handlers(ptr %unused) nounwind {
entry:
  %stopped = call i8 @is_stopped()
  %running = icmp eq i8 %stopped, 0
  br i1 %running, label %ask, label %done

ask:
  %python = load ptr, ptr @python
  call void @PyEval_RestoreThread(ptr %python)
  %status = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %raised = icmp ne i32 %status, 0
  %flag = zext i1 %raised to i64
  store atomic i64 %flag, ptr @main_poll monotonic, align 8
  store atomic i64 %flag, ptr @worker_poll monotonic, align 8
  br label %done

done:
  ret void
}

; It ends a second after the last launch began, unless that is still running. A launch's first tick may come at
; once, and sets no flag, so that a short launch never waits for the GIL.
define internal void @ticker(ptr %unused) nounwind {
entry:
  %beds = load ptr, ptr @beds
  %threads = load i64, ptr @threads
  %lock.at = getelementptr %Bed, ptr %beds, i64 %threads, i32 0
  %lock = load ptr, ptr %lock.at
  br label %tick

tick:
  call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 50000, i32 0)
  %before = atomicrmw add ptr @ticks, i64 1 acq_rel
  %watched = load atomic ptr, ptr @watched acquire, align 8
  %running = icmp ne ptr %watched, null
  %old = icmp sgt i64 %before, 0
  %long = and i1 %running, %old
  br i1 %long, label %busy, label %idle

busy:
  store atomic i64 1, ptr @main_poll monotonic, align 8
  br label %tick

idle:
  %bored = icmp sge i64 %before, 20
  br i1 %bored, label %resign, label %tick

resign:
  %now = add i64 %before, 1
  %swap = cmpxchg ptr @ticks, i64 %now, i64 -1 acq_rel monotonic
  %resigned = extractvalue { i64, i1 } %swap, 1
  br i1 %resigned, label %done, label %tick

done:
  ret void
}
