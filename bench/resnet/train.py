"""Trains ResNet-50 on one device."""

import recipe
import torch


def main():
    arguments = recipe.parse_arguments(__doc__)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(arguments.seed)
    train_set, val_set = recipe.make_datasets(arguments)
    train_loader = recipe.make_loader(train_set, arguments, shuffle=True, drop_last=True)
    val_loader = recipe.make_loader(val_set, arguments)
    model = recipe.make_model(len(train_set.classes), device)
    optimizer, decay = recipe.make_optimizer(model, arguments.learning_rate * arguments.batch_size / 256)

    for epoch in range(arguments.epochs):
        recipe.train_epoch(model, optimizer, train_loader, device, epoch, arguments)
        recipe.report_validation(epoch, recipe.validate(model, val_loader, device))
        decay.step()


if __name__ == "__main__":
    main()
