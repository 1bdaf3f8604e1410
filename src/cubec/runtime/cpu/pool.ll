; The CPU's thread pool: it spreads the cubes of a launch over persistent native threads.
;
; One launch at a time owns the pool. It describes itself in the job's globals, then gives each thread an equal
; share of the cubes, as a counter. So the next launch finds each thread's data still in that thread's cache.
; A thread claims chunks by subtracting from its own counter, and then from the others'. It looks at the job
; only once it holds a chunk: the job cannot end before that chunk does, so what it reads is whole and current.
; Hence a worker never has to check in or out, and a launch waits only for the threads that hold its cubes.
;
; The file names no target, and assumes only 64-bit pointers and POSIX threads. The loader adds interrupts.ll,
; stacks.ll, the constants in capitals, and @relax, the processor's hint that a thread is spinning.

; void kernel(const void *params, const uint32_t cube_count[3], uint64_t first, uint64_t end, void *scratch)
; A launch is the kernel, its scratch bytes, the cube count, padding, and the block of params.
%Launch = type { ptr, i64, [3 x i32], i32, [0 x i8] }

; A place for one thread to sleep: a mutex, a condition variable, and whether the thread is asleep. The sizes
; are above those of any C library. Workers have one each, since signalling a shared condition variable can
; block until an earlier sleeper has been scheduled.
; Last, on a cache line of its own, come the unclaimed cubes of the thread's share: 0 or less if there are none.
%Bed = type { [16 x i64], [15 x i64], i64, [8 x i64], i64, [7 x i64] }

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
@beds = internal global ptr null             ; one a thread, the owner's first; null until the workers start
@scratch = internal global ptr null          ; the workers' scratch, side by side
@scratch_bytes = internal global i64 0

declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare ptr @calloc(i64, i64)
declare i32 @clock_gettime(i32, ptr)
declare void @free(ptr)
declare i64 @llvm.smin.i64(i64, i64)
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_trylock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @pthread_cond_timedwait(ptr, ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)

; Sets the pool's size. Called before the first launch, and in a forked child, which inherits no workers and
; perhaps a launch that will never end.
define void @cubec_pool_reset(i64 %threads, i64 %main.thread) nounwind {
  call void @reset_watch(i64 %threads, i64 %main.thread)
  store i64 %threads, ptr @threads
  store ptr null, ptr @beds
  store ptr null, ptr @scratch
  store i64 0, ptr @scratch_bytes
  store i64 0, ptr @sleepers
  store i64 0, ptr @owned
  ret void
}

; Runs every cube of a launch, and lets go of the GIL meanwhile. Gives 0, or 1 if there was no memory for this
; thread's scratch or stack, in which case no cube has run.
define i32 @cubec_pool_launch(ptr %launch) nounwind {
entry:
  %python = call ptr @PyEval_SaveThread()
  %can.watch = call i1 @can_watch()
  br i1 %can.watch, label %main, label %other

main:
  %main.status = call i32 @launch_watched(ptr %launch, ptr %python)
  br label %done

other:
  %other.status = call i32 @launch_on_own_stack(ptr %launch)
  br label %done

done:
  %status = phi i32 [ %main.status, %main ], [ %other.status, %other ]
  call void @PyEval_RestoreThread(ptr %python)
  ret i32 %status
}

define internal i32 @launch(ptr %launch) nounwind {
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
  %scratch = phi ptr [ null, %entry ], [ %allocated, %allocate ], [ %scratch, %meanwhile ]
  %first = phi i64 [ 0, %entry ], [ 0, %allocate ], [ %end, %meanwhile ]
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
  call void @run(ptr %launch, i64 0, i64 %first, i64 %end, ptr %scratch)
  br label %next

own:
  %ready = call i1 @prepare_workers(i64 %bytes)
  br i1 %ready, label %together, label %give.up.pool

together:
  call void @share(ptr %launch, i64 %first, i64 %left, ptr %scratch)
  store atomic i64 0, ptr @owned release, align 8
  br label %done

give.up.pool:
  store atomic i64 0, ptr @owned release, align 8
  br label %alone

alone:
  call void @run(ptr %launch, i64 0, i64 %first, i64 %cubes, ptr %scratch)
  br label %done

done:
  call void @free(ptr %scratch)
  ret i32 0

no.memory:
  ret i32 1
}

define internal void @call_kernel(ptr %launch, i64 %first, i64 %end, ptr %scratch) nounwind {
  %kernel = load ptr, ptr %launch
  %count = getelementptr %Launch, ptr %launch, i32 0, i32 2
  %params = getelementptr %Launch, ptr %launch, i32 0, i32 4
  call void %kernel(ptr %params, ptr %count, i64 %first, i64 %end, ptr %scratch)
  ret void
}

; Memory that starts a cache line, or null.
define internal ptr @allocate(i64 %bytes) nounwind {
  %slot = alloca ptr
  %error = call i32 @posix_memalign(ptr %slot, i64 128, i64 %bytes)
  %memory = load ptr, ptr %slot
  %ok = icmp eq i32 %error, 0
  %result = select i1 %ok, ptr %memory, ptr null
  ret ptr %result
}

; A quarter of what is left of a share. Early chunks are long, which suits the prefetcher and keeps
; claims rare. Late ones are short, so that the threads end together even if cubes differ in cost.
define internal i64 @chunk_size(i64 %left, i64 %least) nounwind {
  %part = sdiv i64 %left, 4
  %enough = icmp sgt i64 %part, %least
  %size = select i1 %enough, i64 %part, i64 %least
  ret i64 %size
}

; Starts the workers if need be, and gives each its scratch. False if there is not the memory for them.
define internal i1 @prepare_workers(i64 %bytes) nounwind {
entry:
  %threads = load i64, ptr @threads
  %beds = load ptr, ptr @beds
  %started = icmp ne ptr %beds, null
  br i1 %started, label %size, label %start

start:
  %have.started = call i1 @start_workers(i64 %threads)
  br i1 %have.started, label %size, label %no.memory

size:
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

; A worker that cannot be created is never asleep and claims nothing, so the others do its part.
define internal i1 @start_workers(i64 %threads) nounwind {
entry:
  %handle = alloca i64
  %attributes = alloca [16 x i64]
  %beds = call ptr @calloc(i64 %threads, i64 384)
  %failed = icmp eq ptr %beds, null
  br i1 %failed, label %no.memory, label %publish

publish:
  store ptr %beds, ptr @beds
  call i32 @pthread_attr_init(ptr %attributes)
  %stack.bytes = load i64, ptr @STACK_BYTES
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 %stack.bytes)
  br label %make.bed

make.bed:
  %id = phi i64 [ 0, %publish ], [ %next.id, %next ]
  %bed = getelementptr %Bed, ptr %beds, i64 %id
  %cond = getelementptr %Bed, ptr %bed, i32 0, i32 1
  call i32 @pthread_mutex_init(ptr %bed, ptr null)
  call i32 @pthread_cond_init(ptr %cond, ptr null)
  %is.owner = icmp eq i64 %id, 0
  br i1 %is.owner, label %next, label %create

create:
  %argument = inttoptr i64 %id to ptr
  call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @worker, ptr %argument)
  br label %next

next:
  %next.id = add i64 %id, 1
  %more = icmp ult i64 %next.id, %threads
  br i1 %more, label %make.bed, label %done

done:
  call i32 @pthread_attr_destroy(ptr %attributes)
  ret i1 true

no.memory:
  ret i1 false
}

; The owner's part: offers %left cubes from %first on, works on them too, and waits for the rest.
define internal void @share(ptr %launch, i64 %first, i64 %left, ptr %scratch) nounwind {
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
  %unclaimed.at = getelementptr %Bed, ptr %beds, i64 %id, i32 4
  store atomic i64 %cubes, ptr %unclaimed.at release, align 8
  %next.id = add i64 %id, 1
  %more = icmp ult i64 %next.id, %threads
  br i1 %more, label %offer, label %join.in

join.in:
  fence seq_cst
  call void @work(i64 0, ptr %scratch)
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
lie.down:
  %bed = load ptr, ptr @beds
  %cond = getelementptr %Bed, ptr %bed, i32 0, i32 1
  %asleep = getelementptr %Bed, ptr %bed, i32 0, i32 2
  call i32 @pthread_mutex_lock(ptr %bed)
  store atomic i64 1, ptr %asleep seq_cst, align 8
  br label %look

look:
  %still = load atomic i64, ptr @unfinished seq_cst, align 8
  %over = icmp eq i64 %still, 0
  br i1 %over, label %get.up, label %wait

wait:
  call void @doze(ptr %cond, ptr %bed)
  call void @heed_signals(ptr %launch)
  br label %look

get.up:
  store atomic i64 0, ptr %asleep monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr %bed)
  br label %done

done:
  ret void
}

; Waits on a condition variable for at most 50 ms.
define internal void @doze(ptr %cond, ptr %mutex) nounwind {
  %time = alloca { i64, i64 }
  %nanos.at = getelementptr { i64, i64 }, ptr %time, i32 0, i32 1
  call i32 @clock_gettime(i32 0, ptr %time)   ; CLOCK_REALTIME
  %seconds = load i64, ptr %time
  %nanos = load i64, ptr %nanos.at
  %sum = add i64 %nanos, 50000000
  %carry = udiv i64 %sum, 1000000000
  %end.seconds = add i64 %seconds, %carry
  %end.nanos = urem i64 %sum, 1000000000
  store i64 %end.seconds, ptr %time
  store i64 %end.nanos, ptr %nanos.at
  call i32 @pthread_cond_timedwait(ptr %cond, ptr %mutex, ptr %time)
  ret void
}

; Claims and runs chunks until no share has any left. Thread 0 is the owner, with scratch of its own. What is
; read before a claim only sizes the chunk, so it does no harm if it belongs to an earlier job.
define internal void @work(i64 %id, ptr %own.scratch) nounwind {
entry:
  %threads = load i64, ptr @threads
  %beds = load ptr, ptr @beds
  br label %look

look:
  %whose = phi i64 [ %id, %entry ], [ %whose, %run ], [ %neighbour, %move.on ]
  %ran = phi i64 [ 0, %entry ], [ %ran.now, %run ], [ %ran, %move.on ]
  %unclaimed.at = getelementptr %Bed, ptr %beds, i64 %whose, i32 4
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
  %all.scratch = load ptr, ptr @scratch
  %stride = load i64, ptr @job_scratch_stride
  %slot = sub i64 %id, 1
  %offset = mul i64 %slot, %stride
  %worker.scratch = getelementptr i8, ptr %all.scratch, i64 %offset
  %is.owner = icmp eq i64 %id, 0
  %scratch = select i1 %is.owner, ptr %own.scratch, ptr %worker.scratch
  call void @wake_workers()
  call void @run(ptr %launch, i64 %id, i64 %first, i64 %end, ptr %scratch)
  %ran.now = add i64 %ran, %size
  br label %look

settle:
  %idle = icmp eq i64 %ran, 0
  br i1 %idle, label %done, label %count

count:
  %unfinished = atomicrmw sub ptr @unfinished, i64 %ran seq_cst
  %last = icmp eq i64 %unfinished, %ran
  br i1 %last, label %find.owner, label %done

find.owner:
  %bed = getelementptr %Bed, ptr %beds, i64 0
  %asleep.at = getelementptr %Bed, ptr %bed, i32 0, i32 2
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %sleeping = icmp ne i64 %asleep, 0
  br i1 %sleeping, label %wake.owner, label %done

; Once the mutex has been free, the owner is either waiting or gone.
wake.owner:
  %cond = getelementptr %Bed, ptr %bed, i32 0, i32 1
  call i32 @pthread_mutex_lock(ptr %bed)
  call i32 @pthread_mutex_unlock(ptr %bed)
  call i32 @pthread_cond_signal(ptr %cond)
  br label %done

done:
  ret void
}

; Wakes the workers whose shares have unclaimed cubes. Every thread calls this before every chunk. So the woken
; help to wake the rest, and a worker whose mutex is taken can be passed over instead of waited for.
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
  %unclaimed.at = getelementptr %Bed, ptr %beds, i64 %id, i32 4
  %unclaimed = load atomic i64, ptr %unclaimed.at monotonic, align 8
  %work.left = icmp sgt i64 %unclaimed, 0
  br i1 %work.left, label %peek, label %next

peek:
  %bed = getelementptr %Bed, ptr %beds, i64 %id
  %asleep.at = getelementptr %Bed, ptr %bed, i32 0, i32 2
  %seems = load atomic i64, ptr %asleep.at acquire, align 8
  %seems.asleep = icmp ne i64 %seems, 0
  br i1 %seems.asleep, label %knock, label %next

knock:
  %error = call i32 @pthread_mutex_trylock(ptr %bed)
  %locked = icmp eq i32 %error, 0
  br i1 %locked, label %rouse, label %next

rouse:
  %was.asleep = atomicrmw xchg ptr %asleep.at, i64 0 monotonic
  atomicrmw sub ptr @sleepers, i64 %was.asleep seq_cst
  %cond = getelementptr %Bed, ptr %bed, i32 0, i32 1
  call i32 @pthread_mutex_unlock(ptr %bed)
  call i32 @pthread_cond_signal(ptr %cond)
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
define internal ptr @worker(ptr %argument) nounwind {
entry:
  %id = ptrtoint ptr %argument to i64
  %beds = load ptr, ptr @beds
  %bed = getelementptr %Bed, ptr %beds, i64 %id
  %cond = getelementptr %Bed, ptr %bed, i32 0, i32 1
  %asleep.at = getelementptr %Bed, ptr %bed, i32 0, i32 2
  %unclaimed.at = getelementptr %Bed, ptr %bed, i32 0, i32 4
  call void @unblock_signal()
  br label %rested

rested:
  br label %spin

spin:
  %spins = phi i32 [ 4096, %rested ], [ %spins.left, %pause ]
  %seen = load atomic i64, ptr %unclaimed.at monotonic, align 8
  %has.work = icmp sgt i64 %seen, 0
  br i1 %has.work, label %work, label %pause

work:
  call void @work(i64 %id, ptr null)
  br label %rested

pause:
  call void @relax()
  %spins.left = sub i32 %spins, 1
  %tired = icmp eq i32 %spins.left, 0
  br i1 %tired, label %lie.down, label %spin

; It counts itself before its last look for work, and an owner does the reverse, so one sees the other.
lie.down:
  call i32 @pthread_mutex_lock(ptr %bed)
  store atomic i64 1, ptr %asleep.at release, align 8
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %last.look = load atomic i64, ptr %unclaimed.at seq_cst, align 8
  %work.came = icmp sgt i64 %last.look, 0
  br i1 %work.came, label %stay.up, label %wait

stay.up:
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  br label %get.up

wait:
  call i32 @pthread_cond_wait(ptr %cond, ptr %bed)
  %asleep = load atomic i64, ptr %asleep.at monotonic, align 8
  %spurious = icmp ne i64 %asleep, 0
  br i1 %spurious, label %wait, label %get.up

get.up:
  call i32 @pthread_mutex_unlock(ptr %bed)
  br label %rested
}
