"""The GPU and the process groups of each worker."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist

import dglke_sub as ks


@pytest.fixture
def torch_mock(monkeypatch):
    """Records the calls to torch of worker 1 of 2, on a simulated machine with two GPUs."""
    calls = Mock(**{"get_rank.return_value": 1, "get_world_size.return_value": 2})
    calls.is_initialized.side_effect = lambda: calls.init_process_group.called
    names = "init_process_group destroy_process_group is_initialized get_rank get_world_size"
    for name in (*names.split(), "new_group", "all_reduce", "all_gather_object"):
        monkeypatch.setattr(dist, name, getattr(calls, name))
    monkeypatch.setattr(torch.cuda, "set_device", calls.set_device)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    return calls


def test_cpu_workers_use_neither_nccl_nor_a_gpu(torch_mock):
    with ks.distributed() as context:
        context.check_devices(torch.device("cpu"))
        context.all_reduce(torch.zeros(1))
    assert torch_mock.init_process_group.call_args.args == ("gloo",)
    assert not torch_mock.new_group.called and not torch_mock.set_device.called


def test_gpu_workers_select_their_gpu_and_create_one_nccl_group(torch_mock):
    torch_mock.all_gather_object.side_effect = lambda values, _: values.__setitem__(
        0, "another GPU"
    )
    with ks.distributed() as context:
        context.check_devices(torch.device("cuda"))
        for _ in range(2):
            context.all_reduce(SimpleNamespace(is_cuda=True))
    torch_mock.set_device.assert_called_once_with(1)
    assert [call.kwargs["backend"] for call in torch_mock.new_group.call_args_list] == ["nccl"]
    assert torch_mock.all_reduce.call_args.kwargs["group"] is torch_mock.new_group.return_value


@pytest.mark.parametrize(
    "message",
    [
        "[/gloo/gloo/transport/tcp/pair.cc:537] Read error: Connection reset by peer. GLHF!",
        "[/gloo/gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 2000ms for recv",
        "Application timeout caused pair closure",
    ],
)
def test_transport_errors_are_reported_as_lost_contact(torch_mock, message):
    torch_mock.all_reduce.side_effect = RuntimeError(message)
    with ks.distributed() as context, pytest.raises(ConnectionError, match="lost contact") as info:
        context.barrier()
    assert info.value.__cause__ is torch_mock.all_reduce.side_effect


@pytest.mark.parametrize(
    "message",
    [
        "Split sizes doesn't match total dim 0 size",
        "[enforce fail at /gloo/transport/tcp/pair.cc:456] op.preamble.length <= op.nbytes",
        "CUDA error: out of memory",
    ],
)
def test_other_collective_errors_propagate(torch_mock, message):
    torch_mock.all_reduce.side_effect = RuntimeError(message)
    with ks.distributed() as context, pytest.raises(RuntimeError) as info:
        context.barrier()
    assert info.value is torch_mock.all_reduce.side_effect
