; The CPU's thread pool: it spreads the cubes of a launch over persistent native threads.
;
; One launch at a time owns the pool. It describes itself in the job's globals, then gives each thread an equal
; share of the cubes, as a counter. So the next launch finds each thread's data still in that thread's cache.
; A thread claims chunks by subtracting from its own counter, and then from the others'. It looks at the job
; only once it holds a chunk: the job cannot end before that chunk does, so what it reads is whole and current.
; Hence a worker never has to check in or out, and a launch waits only for the threads that hold its cubes.
;
; The file names no target and no system: its threads and locks are those of Python's C API, which need no GIL.
; It assumes 64-bit pointers. The loader adds polls.ll, stacks.ll, C's `unsigned long` as %ulong, and @relax, the
; processor's hint that a thread is spinning.

; A launch is the kernel, its scratch bytes, the cube count, the most cubes for one call, and the block of params.
%Launch = type { ptr, i64, [3 x i32], i32, [0 x i8] }

; A call of a kernel: the launch, the first cube, the end, the scratch and the poll.
%Call = type { ptr, i64, i64, ptr, ptr }

; A place for one thread to sleep: a lock that is held while the thread has not been woken, and whether the thread
; is asleep. Whoever clears that flag for the sleeper releases the lock, once.
; Last, on a cache line of its own, come the unclaimed cubes of the thread's share: 0 or less if there are none.
%Bed = type { ptr, i64, [14 x i64], i64, [15 x i64] }

; A counter with a cache line to itself.
%Counter = type { i64, [15 x i64] }

@unfinished = internal global %Counter zeroinitializer, align 128
@sleepers = internal global %Counter zeroinitializer, align 128
@owned = internal global %Counter zeroinitializer, align 128

; The job. Only the owner writes these, and only while no cube is unfinished.
@job = internal global ptr null
@job_first = internal global i64 0
@job_share = internal global i64 0
@job_longer_shares = internal global i64 0   ; so many have one cube more
@job_least_chunk = internal global i64 1
@job_scratch_stride = internal global i64 0

@threads = internal global i64 1             ; the workers, and the thread that launches
@beds = internal global ptr null             ; one a thread, the owner's first, and then the ticker's
@started = internal global i64 0             ; whether the workers are
@scratch = internal global ptr null          ; the workers' scratch, side by side, before it is aligned
@scratch_bytes = internal global i64 0

declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare ptr @PyThread_allocate_lock()
declare void @PyThread_release_lock(ptr)
declare %ulong @PyThread_start_new_thread(ptr, ptr)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare ptr @malloc(i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.uadd.sat.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)

; Sets the pool's size. Called before the first launch, and in a forked child, which inherits no workers and
; perhaps a launch that will never end. Gives 0, or 1 if there is not the memory.
define i32 @cubec_pool_reset(i64 %threads, %ulong %main.thread) nounwind {
entry:
  call void @reset_watch(%ulong %main.thread)
  store i64 %threads, ptr @threads
  store i64 0, ptr @started
  store ptr null, ptr @scratch
  store i64 0, ptr @scratch_bytes
  store i64 0, ptr @sleepers
  store i64 0, ptr @owned
  %has.stacks = call i1 @reset_stacks()
  %count = add i64 %threads, 1
  %beds = call ptr @calloc(i64 %count, i64 256)
  store ptr %beds, ptr @beds
  %has.beds = icmp ne ptr %beds, null
  %ready = and i1 %has.stacks, %has.beds
  br i1 %ready, label %make.bed, label %no.memory

make.bed:
  %id = phi i64 [ 0, %entry ], [ %next.id, %hold ]
  %lock = call ptr @PyThread_allocate_lock()
  %failed = icmp eq ptr %lock, null
  br i1 %failed, label %no.memory, label %hold

hold:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %lock.at = getelementptr %Bed, ptr %beds, i64 %id, i32 0
  store ptr %lock, ptr %lock.at
  %next.id = add i64 %id, 1
  %more = icmp ult i64 %next.id, %count
  br i1 %more, label %make.bed, label %done

done:
  ret i32 0

no.memory:
  ret i32 1
}

; Runs every cube of a launch, and lets go of the GIL meanwhile. Gives 0, or 1 if there was no memory for this
; thread's scratch or stack, in which case no cube has run.
define i32 @cubec_pool_launch(ptr %launch) nounwind {
entry:
  %x.at = getelementptr %Launch, ptr %launch, i32 0, i32 2, i32 0
  %y.at = getelementptr %Launch, ptr %launch, i32 0, i32 2, i32 1
  %z.at = getelementptr %Launch, ptr %launch, i32 0, i32 2, i32 2
  %x.32 = load i32, ptr %x.at
  %y.32 = load i32, ptr %y.at
  %z.32 = load i32, ptr %z.at
  %x = zext i32 %x.32 to i64
  %y = zext i32 %y.32 to i64
  %z = zext i32 %z.32 to i64
  %xy = mul i64 %x, %y
  %cubes = mul i64 %xy, %z
  %several = icmp ugt i64 %cubes, 1
  %started = load atomic i64, ptr @started monotonic, align 8
  %not.yet = icmp eq i64 %started, 0
  %must.start = and i1 %several, %not.yet
  br i1 %must.start, label %start, label %whose

start:
  call void @start_workers()
  br label %whose

whose:
  %can.watch = call i1 @can_watch()
  br i1 %can.watch, label %main, label %other

main:
  call void @watch(ptr %launch)
  %main.python = call ptr @PyEval_SaveThread()
  store ptr %main.python, ptr @python
  %main.stack = load ptr, ptr @main_stack
  %main.status = call i32 @launch(ptr %launch, i64 %cubes, ptr %main.stack)
  call void @end_watch()
  call void @PyEval_RestoreThread(ptr %main.python)
  ret i32 %main.status

other:
  %stack = call ptr @borrow_stack()
  %failed = icmp eq ptr %stack, null
  br i1 %failed, label %no.memory, label %go

go:
  %python = call ptr @PyEval_SaveThread()
  %status = call i32 @launch(ptr %launch, i64 %cubes, ptr %stack)
  call void @PyEval_RestoreThread(ptr %python)
  call void @return_stack(ptr %stack)
  ret i32 %status

no.memory:
  ret i32 1
}

define internal i32 @launch(ptr %launch, i64 %cubes, ptr %stack) nounwind {
entry:
  %threads = load i64, ptr @threads
  %no.workers = icmp eq i64 %threads, 1
  %bytes.at = getelementptr %Launch, ptr %launch, i32 0, i32 1
  %bytes = load i64, ptr %bytes.at
  %needs.scratch = icmp ne i64 %bytes, 0
  br i1 %needs.scratch, label %allocate, label %next

allocate:
  %allocated = call ptr @allocate(i64 %bytes)
  %failed = icmp eq ptr %allocated, null
  br i1 %failed, label %no.memory, label %next

next:
  %memory = phi ptr [ null, %entry ], [ %allocated, %allocate ], [ %memory, %meanwhile ]
  %first = phi i64 [ 0, %entry ], [ 0, %allocate ], [ %end, %meanwhile ]
  %scratch = call ptr @aligned(ptr %memory)
  %left = sub i64 %cubes, %first
  %one.left = icmp eq i64 %left, 1
  %by.itself = or i1 %one.left, %no.workers
  br i1 %by.itself, label %alone, label %try.pool

try.pool:
  %was.owned = atomicrmw xchg ptr @owned, i64 1 acquire
  %busy = icmp ne i64 %was.owned, 0
  br i1 %busy, label %meanwhile, label %own

; Another thread's launch has the pool. Rather than queue behind it, run a chunk here and ask again.
meanwhile:
  %share = udiv i64 %left, %threads
  %chunk = call i64 @chunk_size(i64 %share, i64 1)
  %end = add i64 %first, %chunk
  call void @run(ptr %launch, i64 0, i64 %first, i64 %end, ptr %scratch, ptr %stack)
  br label %next

own:
  %ready = call i1 @prepare_scratch(i64 %bytes)
  br i1 %ready, label %together, label %give.up.pool

together:
  call void @share(ptr %launch, i64 %first, i64 %left, ptr %scratch, ptr %stack)
  store atomic i64 0, ptr @owned release, align 8
  br label %done

give.up.pool:
  store atomic i64 0, ptr @owned release, align 8
  br label %alone

alone:
  call void @run(ptr %launch, i64 0, i64 %first, i64 %cubes, ptr %scratch, ptr %stack)
  br label %done

done:
  call void @free(ptr %memory)
  ret i32 0

no.memory:
  ret i32 1
}

; Runs a chunk on thread %id of the pool, where 0 is the thread that launches. It polls before each call.
define internal void @run(ptr %launch, i64 %id, i64 %first, i64 %end, ptr %scratch, ptr %stack) nounwind {
entry:
  %call = alloca %Call
  %first.at = getelementptr %Call, ptr %call, i32 0, i32 1
  %end.at = getelementptr %Call, ptr %call, i32 0, i32 2
  %scratch.at = getelementptr %Call, ptr %call, i32 0, i32 3
  %poll.at = getelementptr %Call, ptr %call, i32 0, i32 4
  %poll = call ptr @poll_of(ptr %launch, i64 %id)
  store ptr %launch, ptr %call
  store ptr %scratch, ptr %scratch.at
  store ptr %poll, ptr %poll.at
  %most.at = getelementptr %Launch, ptr %launch, i32 0, i32 3
  %most.32 = load i32, ptr %most.at
  %most = zext i32 %most.32 to i64
  %stack.bytes = load i64, ptr @STACK_BYTES
  %top = getelementptr i8, ptr %stack, i64 %stack.bytes
  br label %next

next:
  %from = phi i64 [ %first, %entry ], [ %to, %go ]
  %stop = call i1 @must_stop(ptr %poll)
  br i1 %stop, label %done, label %go

go:
  %left = sub i64 %end, %from
  %size = call i64 @llvm.umin.i64(i64 %left, i64 %most)
  %to = add i64 %from, %size
  store i64 %from, ptr %first.at
  store i64 %to, ptr %end.at
  call void @call_on_stack(ptr %top, ptr @call_kernel, ptr %call, ptr %stack)
  %more = icmp ne i64 %to, %end
  br i1 %more, label %next, label %done

done:
  ret void
}

; void kernel(const void *params, const uint32_t cube_count[3], uint64_t first, uint64_t end, void *scratch, poll)
; A kernel that does not poll has only the first five, and C's calling conventions let it ignore the last.
define internal void @call_kernel(ptr %call) nounwind {
  %fields = load %Call, ptr %call
  %launch = extractvalue %Call %fields, 0
  %first = extractvalue %Call %fields, 1
  %end = extractvalue %Call %fields, 2
  %scratch = extractvalue %Call %fields, 3
  %poll = extractvalue %Call %fields, 4
  %kernel = load ptr, ptr %launch
  %count = getelementptr %Launch, ptr %launch, i32 0, i32 2
  %params = getelementptr %Launch, ptr %launch, i32 0, i32 4
  call void %kernel(ptr %params, ptr %count, i64 %first, i64 %end, ptr %scratch, ptr %poll)
  ret void
}

; Memory that still has %bytes once it is @aligned, or null.
define internal ptr @allocate(i64 %bytes) nounwind {
  %padded = call i64 @llvm.uadd.sat.i64(i64 %bytes, i64 127)
  %memory = call ptr @malloc(i64 %padded)
  ret ptr %memory
}

; The next start of a cache line. Null stays null.
define internal ptr @aligned(ptr %memory) nounwind {
  %address = ptrtoint ptr %memory to i64
  %past = add i64 %address, 127
  %start = and i64 %past, -128
  %aligned = inttoptr i64 %start to ptr
  ret ptr %aligned
}

; A quarter of what is left of a share. Early chunks are long, which suits the prefetcher and keeps
; claims rare. Late ones are short, so that the threads end together even if cubes differ in cost.
define internal i64 @chunk_size(i64 %left, i64 %least) nounwind {
  %part = sdiv i64 %left, 4
  %enough = icmp sgt i64 %part, %least
  %size = select i1 %enough, i64 %part, i64 %least
  ret i64 %size
}

; Gives each worker its scratch. False if there is not the memory for that.
define internal i1 @prepare_scratch(i64 %bytes) nounwind {
entry:
  %threads = load i64, ptr @threads
  %padded = add i64 %bytes, 127
  %stride = and i64 %padded, -128
  store i64 %stride, ptr @job_scratch_stride
  %workers = sub i64 %threads, 1
  %need = mul i64 %stride, %workers
  %have = load i64, ptr @scratch_bytes
  %fits = icmp ule i64 %need, %have
  br i1 %fits, label %ready, label %grow

grow:
  %new = call ptr @allocate(i64 %need)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %no.memory, label %replace

replace:
  %old = load ptr, ptr @scratch
  call void @free(ptr %old)
  store ptr %new, ptr @scratch
  store i64 %need, ptr @scratch_bytes
  br label %ready

ready:
  ret i1 true

no.memory:
  ret i1 false
}

; Python 3.11 reads the state of whichever thread has the GIL here, so the caller must be that thread.
define internal i1 @start_thread(ptr %function, ptr %argument) nounwind {
  %thread = call %ulong @PyThread_start_new_thread(ptr %function, ptr %argument)
  %started = icmp ne %ulong %thread, -1
  ret i1 %started
}

; A worker that cannot be created is never asleep and claims nothing, so the others do its part.
define internal void @start_workers() nounwind {
entry:
  %threads = load i64, ptr @threads
  %started = atomicrmw xchg ptr @started, i64 1 monotonic
  %is.first = icmp eq i64 %started, 0
  br i1 %is.first, label %consider, label %done

consider:
  %id = phi i64 [ 1, %entry ], [ %next.id, %create ]
  %more = icmp ult i64 %id, %threads
  br i1 %more, label %create, label %done

create:
  %argument = inttoptr i64 %id to ptr
  call i1 @start_thread(ptr @worker, ptr %argument)
  %next.id = add i64 %id, 1
  br label %consider

done:
  ret void
}

; The owner's part: offers %left cubes from %first on, works on them too, and waits for the rest.
define internal void @share(ptr %launch, i64 %first, i64 %left, ptr %scratch, ptr %stack) nounwind {
entry:
  %threads = load i64, ptr @threads
  %beds = load ptr, ptr @beds
  %share = udiv i64 %left, %threads
  %longer = urem i64 %left, %threads
  ; Chunks stop shrinking at 1/32 of a share, past which claiming costs more than it evens out.
  %eighth = udiv i64 %share, 8
  %least = call i64 @chunk_size(i64 %eighth, i64 1)
  store ptr %launch, ptr @job
  store i64 %first, ptr @job_first
  store i64 %share, ptr @job_share
  store i64 %longer, ptr @job_longer_shares
  store atomic i64 %least, ptr @job_least_chunk monotonic, align 8
  store atomic i64 %left, ptr @unfinished monotonic, align 8
  br label %offer

offer:
  %id = phi i64 [ 0, %entry ], [ %next.id, %offer ]
  %is.longer = icmp ult i64 %id, %longer
  %extra = zext i1 %is.longer to i64
  %cubes = add i64 %share, %extra
  %unclaimed.at = getelementptr %Bed, ptr %beds, i64 %id, i32 3
  store atomic i64 %cubes, ptr %unclaimed.at release, align 8
  %next.id = add i64 %id, 1
  %more = icmp ult i64 %next.id, %threads
  br i1 %more, label %offer, label %join.in

join.in:
  fence seq_cst
  call void @work(i64 0, ptr %scratch, ptr %stack)
  br label %spin

spin:
  %spins = phi i32 [ 4096, %join.in ], [ %spins.left, %pause ]
  %unfinished = load atomic i64, ptr @unfinished acquire, align 8
  %finished = icmp eq i64 %unfinished, 0
  br i1 %finished, label %done, label %pause

pause:
  call void @relax()
  %spins.left = sub i32 %spins, 1
  %tired = icmp eq i32 %spins.left, 0
  br i1 %tired, label %lie.down, label %spin

; The flag is set before the counter is read, and @work does the reverse, so one of the two sees the other.
; The last worker of an earlier job may be the one to wake it, so it always looks again.
lie.down:
  %lock = load ptr, ptr %beds
  %asleep.at = getelementptr %Bed, ptr %beds, i64 0, i32 1
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %still = load atomic i64, ptr @unfinished seq_cst, align 8
  %over = icmp eq i64 %still, 0
  br i1 %over, label %get.up, label %wait

wait:
  %status = call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 25000, i32 0)
  %woken = icmp eq i32 %status, 1
  br i1 %woken, label %look, label %get.up

get.up:
  call void @get_up(ptr %beds)
  br label %look

look:
  %last = load atomic i64, ptr @unfinished acquire, align 8
  %ended = icmp eq i64 %last, 0
  br i1 %ended, label %done, label %heed

heed:
  %poll = call ptr @poll_of(ptr %launch, i64 0)
  call i1 @must_stop(ptr %poll)
  br label %lie.down

done:
  ret void
}

; Wakes the thread in a bed, if it is asleep.
define internal void @wake(ptr %bed) nounwind {
entry:
  %asleep.at = getelementptr %Bed, ptr %bed, i32 0, i32 1
  %seems = load atomic i64, ptr %asleep.at seq_cst, align 8
  %seems.asleep = icmp ne i64 %seems, 0
  br i1 %seems.asleep, label %knock, label %done

knock:
  %asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %was.asleep = icmp ne i64 %asleep, 0
  br i1 %was.asleep, label %rouse, label %done

rouse:
  %lock = load ptr, ptr %bed
  call void @PyThread_release_lock(ptr %lock)
  br label %done

done:
  ret void
}

; For a thread that has said that it is asleep, and has not been woken. If another is just waking it, it waits
; for that, so that the lock is held again.
define internal void @get_up(ptr %bed) nounwind {
entry:
  %asleep.at = getelementptr %Bed, ptr %bed, i32 0, i32 1
  %asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %being.woken = icmp eq i64 %asleep, 0
  br i1 %being.woken, label %wait, label %done

wait:
  %lock = load ptr, ptr %bed
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %done

done:
  ret void
}

; Claims and runs chunks until no share has any left. Thread 0 is the owner, with scratch of its own. What is
; read before a claim only sizes the chunk, so it does no harm if it belongs to an earlier job.
define internal void @work(i64 %id, ptr %own.scratch, ptr %stack) nounwind {
entry:
  %threads = load i64, ptr @threads
  %beds = load ptr, ptr @beds
  br label %look

look:
  %whose = phi i64 [ %id, %entry ], [ %whose, %run ], [ %neighbour, %move.on ]
  %ran = phi i64 [ 0, %entry ], [ %ran.now, %run ], [ %ran, %move.on ]
  %unclaimed.at = getelementptr %Bed, ptr %beds, i64 %whose, i32 3
  %seen = load atomic i64, ptr %unclaimed.at monotonic, align 8
  %seems.left = icmp sgt i64 %seen, 0
  br i1 %seems.left, label %claim, label %move.on

move.on:
  %following = add i64 %whose, 1
  %wraps = icmp eq i64 %following, %threads
  %neighbour = select i1 %wraps, i64 0, i64 %following
  %is.round = icmp eq i64 %neighbour, %id
  br i1 %is.round, label %settle, label %look

claim:
  %least = load atomic i64, ptr @job_least_chunk monotonic, align 8
  %want = call i64 @chunk_size(i64 %seen, i64 %least)
  %before = atomicrmw sub ptr %unclaimed.at, i64 %want acquire
  %got.some = icmp sgt i64 %before, 0
  br i1 %got.some, label %run, label %move.on

run:
  %size = call i64 @llvm.smin.i64(i64 %want, i64 %before)
  %launch = load ptr, ptr @job
  %job.first = load i64, ptr @job_first
  %share = load i64, ptr @job_share
  %longer = load i64, ptr @job_longer_shares
  %shares = add i64 %whose, 1
  %even.part = mul i64 %shares, %share
  %extra.part = call i64 @llvm.smin.i64(i64 %shares, i64 %longer)
  %covered = add i64 %even.part, %extra.part
  %share.end = add i64 %job.first, %covered
  %first = sub i64 %share.end, %before
  %end = add i64 %first, %size
  %memory = load ptr, ptr @scratch
  %all.scratch = call ptr @aligned(ptr %memory)
  %stride = load i64, ptr @job_scratch_stride
  %slot = sub i64 %id, 1
  %offset = mul i64 %slot, %stride
  %worker.scratch = getelementptr i8, ptr %all.scratch, i64 %offset
  %is.owner = icmp eq i64 %id, 0
  %scratch = select i1 %is.owner, ptr %own.scratch, ptr %worker.scratch
  call void @wake_workers()
  call void @run(ptr %launch, i64 %id, i64 %first, i64 %end, ptr %scratch, ptr %stack)
  %ran.now = add i64 %ran, %size
  br label %look

settle:
  %idle = icmp eq i64 %ran, 0
  br i1 %idle, label %done, label %count

count:
  %unfinished = atomicrmw sub ptr @unfinished, i64 %ran seq_cst
  %last = icmp eq i64 %unfinished, %ran
  br i1 %last, label %wake.owner, label %done

wake.owner:
  call void @wake(ptr %beds)
  br label %done

done:
  ret void
}

; Wakes the workers whose shares have unclaimed cubes. Every thread calls this before every chunk, so the woken
; help to wake the rest.
define internal void @wake_workers() nounwind {
entry:
  %threads = load i64, ptr @threads
  %beds = load ptr, ptr @beds
  br label %consider

consider:
  %id = phi i64 [ 1, %entry ], [ %next.id, %next ]
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %any.asleep = icmp ne i64 %sleepers, 0
  br i1 %any.asleep, label %check.work, label %done

check.work:
  %bed = getelementptr %Bed, ptr %beds, i64 %id
  %unclaimed.at = getelementptr %Bed, ptr %bed, i32 0, i32 3
  %unclaimed = load atomic i64, ptr %unclaimed.at monotonic, align 8
  %work.left = icmp sgt i64 %unclaimed, 0
  br i1 %work.left, label %rouse, label %next

rouse:
  call void @wake(ptr %bed)
  br label %next

next:
  %next.id = add i64 %id, 1
  %more = icmp ult i64 %next.id, %threads
  br i1 %more, label %consider, label %done

done:
  ret void
}

; A worker spins for about a tenth of a millisecond after its last work, which bridges the gap between the
; launches of a Python loop, and then sleeps. It lasts as long as the process.
define internal void @worker(ptr %argument) nounwind {
entry:
  %id = ptrtoint ptr %argument to i64
  %beds = load ptr, ptr @beds
  %bed = getelementptr %Bed, ptr %beds, i64 %id
  %lock = load ptr, ptr %bed
  %asleep.at = getelementptr %Bed, ptr %bed, i32 0, i32 1
  %unclaimed.at = getelementptr %Bed, ptr %bed, i32 0, i32 3
  %stack = call ptr @new_stack()
  %failed = icmp eq ptr %stack, null
  br i1 %failed, label %no.memory, label %rested

rested:
  br label %spin

spin:
  %spins = phi i32 [ 4096, %rested ], [ %spins.left, %pause ]
  %seen = load atomic i64, ptr %unclaimed.at monotonic, align 8
  %has.work = icmp sgt i64 %seen, 0
  br i1 %has.work, label %work, label %pause

work:
  call void @work(i64 %id, ptr null, ptr %stack)
  br label %rested

pause:
  call void @relax()
  %spins.left = sub i32 %spins, 1
  %tired = icmp eq i32 %spins.left, 0
  br i1 %tired, label %lie.down, label %spin

; It counts itself before its last look for work, and an owner does the reverse, so one sees the other.
lie.down:
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %last.look = load atomic i64, ptr %unclaimed.at seq_cst, align 8
  %work.came = icmp sgt i64 %last.look, 0
  br i1 %work.came, label %stay.up, label %wait

stay.up:
  call void @get_up(ptr %bed)
  br label %awake

wait:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %awake

awake:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  br label %rested

no.memory:
  ret void
}
