"""Every collective on two cards. A launch runs this, which imports torch_npu before torch."""

import multiprocessing
import sys

import torch_npu

# isort: split
import torch
import torch.distributed as dist


def on_device(*values, dtype=torch.bfloat16):
    return torch.tensor(values, dtype=dtype, device="npu")


def play(rank, path):
    torch_npu.npu.set_device(rank)
    dist.init_process_group("hccl", f"file://{path}", rank=rank, world_size=2)
    group, other = dist.new_group([0, 1], backend="hccl"), 1 - rank
    assert dist.is_hccl_available()
    assert dist.get_backend(group) == "hccl"
    assert group._get_backend(torch.device("npu")).get_hccl_comm_name(rank) == group.group_name

    x = torch_npu.npu_rms_norm(on_device(2, -2), on_device(rank + 1, 10))[0]
    dist.all_reduce(x, group=group)
    assert x.tolist() == [3, -20]
    x = on_device(rank, 5)
    (reduced,) = dist.all_reduce(x, dist.ReduceOp.MAX, async_op=True).get_future().wait()
    assert (reduced.is_npu, reduced.tolist()) == (True, [1, 5])
    dist.broadcast(x := on_device(rank), src=1)
    assert x.item() == 1
    dist.reduce(x := on_device(rank + 1), dst=0)
    assert rank or x.item() == 3

    mine = on_device(10 * rank, 10 * rank + 1)
    dist.all_gather_into_tensor(x := on_device(0, 0, 0, 0), mine)
    assert x.tolist() == [0, 1, 10, 11]
    dist.all_gather(parts := [on_device(0, 0), on_device(0, 0)], mine)
    assert torch.cat(parts).tolist() == [0, 1, 10, 11]
    dist.reduce_scatter_tensor(x := on_device(0), mine)
    assert x.item() == 10 + 2 * rank
    dist.reduce_scatter(x := on_device(0), list(mine.split(1)))
    assert x.item() == 10 + 2 * rank
    dist.all_to_all_single(x := on_device(0, 0), mine)
    assert x.tolist() == [rank, 10 + rank]
    codes = on_device(*[rank] * 3, dtype=torch.int8)
    dist.all_to_all_single(x := codes.new_empty(2 + 2 * rank), codes, [rank + 1] * 2, [1, 2])
    assert x.tolist() == [0] * (rank + 1) + [1] * (rank + 1)
    dist.all_to_all(parts := [on_device(0), on_device(0)], list(mine.split(1)))
    assert torch.cat(parts).tolist() == [rank, 10 + rank]
    dist.gather(mine[:1], None if rank else parts, dst=0)
    assert rank or torch.cat(parts).tolist() == [0, 10]
    dist.scatter(x := on_device(0), list(mine.split(1)) if rank else None, src=1)
    assert x.item() == 10 + rank
    dist.all_gather_into_tensor(
        x := on_device(0, 0, dtype=torch.float8_e4m3fn), on_device(rank, dtype=x.dtype)
    )
    assert x.float().tolist() == [0, 1]

    for work in [dist.isend(mine, other), dist.irecv(x := on_device(0, 0), other)]:
        work.wait()
    assert x.tolist() == [10 * other, 10 * other + 1]
    dist.all_gather_object(objects := [None, None], {"rank": rank})
    assert objects == [{"rank": 0}, {"rank": 1}]
    try:
        dist.all_reduce(torch.ones(2))
    except RuntimeError as error:
        print(rank, torch.npu.get_device_name(rank), "is on cpu" in str(error), flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    # One rank is forked before any operator has run, and the other is a new Python.
    ranks = [
        multiprocessing.get_context(method).Process(target=play, args=[rank, sys.argv[1]])
        for rank, method in enumerate(["fork", "spawn"])
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
