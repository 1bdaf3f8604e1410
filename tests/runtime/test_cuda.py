"""What is CUDA's own. The other files' tests of `client` run on a GPU too."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import cubec
from cubec import DeviceError, LaunchError
from cubec.runtime.cuda.discovery import native_properties
from tests.runtime.handmade import buffer, build, counter, run_python, scalar

ASK_FOR_CUDA = """
    import os
    os.environ["VK_DRIVER_FILES"] = os.devnull  # Or Vulkan would be the next choice.
    import cubec
    from cubec.runtime.cuda.discovery import native_properties
    for ask in (lambda: cubec.client("cuda"), native_properties):
        try:
            ask()
        except cubec.DeviceError as error:
            print(error)
    print(cubec.client().name, len(cubec.devices()))
"""


def test_without_the_bindings_cuda_says_so():
    output = run_python("\n    import sys; sys.modules['cuda.bindings'] = None" + ASK_FOR_CUDA)
    assert output.count("pip install cuda-bindings") == 2
    assert output.endswith("cpu 1\n")


def test_without_a_driver_or_a_gpu_cuda_says_so():
    pytest.importorskip("cuda.bindings")
    output = run_python("\n    import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''" + ASK_FOR_CUDA)
    assert len(re.findall("CUDA is not available: .*NVIDIA driver", output)) == 2
    assert output.endswith("cpu 1\n")


def test_listing_devices_starts_none(cuda):
    output = run_python("""
        import cubec
        from cuda.bindings import driver
        from cubec.runtime.cuda.discovery import native_properties
        cubec.devices(), native_properties()
        print(driver.cuDevicePrimaryCtxGetState(driver.cuDeviceGet(0)[1])[2])
    """)
    assert output == "0\n"


def test_the_driver_describes_the_device(cuda):
    description = cubec.devices()[0]
    assert description.name == description.name.strip("\0 ") != ""
    assert re.fullmatch(r"\d+\.\d+", description.driver_version)
    assert re.fullmatch(r"sm_\d+", description.architecture)
    assert cuda.properties == native_properties()
    assert cuda.properties.hardware.num_streaming_multiprocessors > 0
    assert cuda.properties.memory.max_page_size == description.max_memory
    with pytest.raises(DeviceError, match="there is no device 'cuda:99'"):
        cubec.client("cuda:99")


def test_a_numpy_array_is_refused(cuda):
    with pytest.raises(LaunchError, match=r"'out'.* not a NumPy array; copy it with client.array"):
        cuda.kernel(counter("cuda")).launch(2, np.zeros(2, np.uint32), 1)


def test_the_grid_may_reach_its_limit_and_no_further(cuda):
    kernel, out = cuda.kernel(counter("cuda", cube_dim=[4, 3, 2])), cuda.array(np.full(65536, 7, np.uint32))
    kernel.launch((1, 65535), out, 1)
    with pytest.raises(LaunchError, match=r"\(1, 65536, 1\) is over the device's limit"):
        kernel.launch((1, 65536), out, 1)
    assert out.numpy().tolist() == [7 + 24] * 65535 + [7]


def test_bad_ptx_is_an_error_with_the_log(cuda):
    good = counter("cuda")
    with pytest.raises(DeviceError, match=r"(?s)CUDA_ERROR_INVALID_PTX.*line \d+.*frobnicate"):
        cuda.kernel(replace(good, code=good.code.replace("ret;", "frobnicate;")))


def shared_memory_user(nbytes):
    body = f"""
        %last = getelementptr i8, ptr addrspace(3) @shared, i32 {nbytes - 4}
        %id = trunc i64 %cube to i32
        store volatile i32 %id, ptr addrspace(3) %last
        %back = load volatile i32, ptr addrspace(3) %last
        %at = getelementptr i32, ptr %out.pointer, i64 %cube
        store i32 %back, ptr %at"""
    declarations = "@shared = external addrspace(3) global [0 x i8], align 16"
    sizes = {"shared_bytes": nbytes, "dynamic_shared_bytes": nbytes}
    return build("cuda", [buffer("out", "u32", mutable=True)], body, declarations=declarations, **sizes)


def test_dynamic_shared_memory_reaches_the_limit_and_no_further(cuda):
    limit = cuda.properties.hardware.max_shared_memory_size
    for nbytes in (48 << 10, (48 << 10) + 4, limit):
        out = cuda.array(np.full(4, 77, np.uint32))
        cuda.kernel(shared_memory_user(nbytes)).launch(3, out)
        assert out.numpy().tolist() == [0, 1, 2, 77]
    with pytest.raises(DeviceError, match=f"{limit + 4} bytes of shared memory, where cuda:0 has {limit}"):
        cuda.kernel(shared_memory_user(limit + 4))


def test_a_queued_launch_keeps_its_dropped_array(cuda):
    body = """
        br label %wait
      wait:
        %naps = phi i32 [ %naps.scalar, %start ], [ %left, %wait ]
        call void @llvm.nvvm.nanosleep(i32 1000000)
        %left = sub i32 %naps, 1
        %rested = icmp eq i32 %left, 0
        br i1 %rested, label %copy, label %wait
      copy:
        %from = getelementptr i32, ptr %x.pointer, i64 %cube
        %to = getelementptr i32, ptr %out.pointer, i64 %cube
        %value = load volatile i32, ptr %from
        store i32 %value, ptr %to"""
    arguments = [buffer("x", "u32"), buffer("out", "u32", mutable=True), scalar("naps", "u32")]
    slow_copy = cuda.kernel(build("cuda", arguments, body))
    out, threes = cuda.array(np.full(64, 77, np.uint32)), cuda.array(np.full(64, 3, np.uint32))
    slow_copy.launch(64, threes, out, 300)
    del threes
    others = [cuda.zeros(64, np.uint32) for _ in range(8)]
    del slow_copy
    gc.collect()
    assert (out.numpy() == 3).all()
    assert not any(other.numpy().any() for other in others)


def test_dropped_arrays_are_freed(cuda):
    nbytes = cuda.properties.memory.max_page_size // 16
    addresses = {cuda.empty(nbytes, np.uint8).address for _ in range(40)}
    cuda.sync()
    assert len(addresses) <= 16


def test_any_thread_may_use_the_client_and_one_kernel(cuda):
    kernel = cuda.kernel(counter("cuda"))

    def work(step):
        out = cuda.array(np.full(100, 7, np.uint32))
        for _ in range(500):
            kernel.launch(100, out, step)
        return set(out.numpy().tolist())

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(work, range(1, 9))) == [{7 + 500 * step} for step in range(1, 9)]


def test_a_launch_may_be_a_thread_s_first_call(cuda):
    kernel, out = cuda.kernel(counter("cuda")), cuda.array(np.full(3, 7, np.uint32))
    with ThreadPoolExecutor(1) as executor:
        executor.submit(kernel.launch, 2, out, 1).result()
    assert out.numpy().tolist() == [8, 8, 7]
