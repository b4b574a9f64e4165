"""Trains ResNet-50 under torchrun: with NCCL on GPUs, or gloo on processors."""

import os

import recipe
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler


def main():
    arguments = recipe.parse_arguments(__doc__)
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(arguments.seed + rank)

    train_set, val_set = recipe.make_datasets(arguments)
    sampler = DistributedSampler(train_set, seed=arguments.seed)
    train_loader = recipe.make_loader(train_set, arguments, sampler=sampler, drop_last=True)
    # Not DistributedSampler, whose padding would count some samples twice.
    val_loader = recipe.make_loader(val_set, arguments, sampler=range(rank, len(val_set), world_size))
    model = DistributedDataParallel(recipe.make_model(len(train_set.classes), device))
    learning_rate = arguments.learning_rate * arguments.batch_size * world_size / 256
    optimizer, decay = recipe.make_optimizer(model, learning_rate)

    for epoch in range(arguments.epochs):
        sampler.set_epoch(epoch)
        recipe.train_epoch(model, optimizer, train_loader, device, epoch, arguments, quiet=rank != 0)
        totals = recipe.validate(model.module, val_loader, device)
        dist.all_reduce(totals)
        if rank == 0:
            recipe.report_validation(epoch, totals)
        decay.step()
    del model  # were it the last to hold the group, it could deadlock with gloo's threads
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
