"""Train `small_cnn` on CIFAR-10N in a plain torch loop, keep every epoch's logits, and time the watching.

python benchmarks/dynamics_images.py FOLDER [--labels worse_label clean_label] [--rows N] [--epochs N] [--rivals]

dynamics.py reads the folder. The training is the recipe's: SGD at 0.02 with cosine decay, and no augmentation.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from audit_conditions import Condition
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from torch import Tensor, nn

from truthgap import TrainingDynamics
from truthgap.datasets.access import data_access
from truthgap.datasets.images import read_human_labels, read_images
from truthgap.models.architectures import small_cnn

BATCH_SIZE, N_CLASSES, TEST_ROWS, VAL_ROWS, N_COMPONENTS = 128, 10, 2000, 1000, 128


@torch.no_grad()
def accuracy(network: nn.Module, images: Tensor, labels: Tensor) -> float:
    predicted = torch.cat([network.eval()(part).argmax(dim=1) for part in images.split(BATCH_SIZE)])
    return float((predicted == labels).float().mean())


def record(key: str, n_rows: int, n_epochs: int) -> dict[str, NDArray]:
    """The first images train. The next are for testing, and those after them for stopping on noisy labels."""
    pixels, true, index = (each[: n_rows + TEST_ROWS + VAL_ROWS] for each in read_images(data_access()))
    given, true = torch.from_numpy(read_human_labels(data_access(), key, index, true)), torch.from_numpy(true)
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2).float()
    images = (images - images[:n_rows].mean()) / images[:n_rows].std()
    test, val = slice(n_rows, n_rows + TEST_ROWS), slice(n_rows + TEST_ROWS, None)

    torch.manual_seed(0)
    network = small_cnn.image_network(small_cnn.Settings(), (3, 32, 32), N_CLASSES)
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.02, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, n_epochs)
    dynamics, recorded = TrainingDynamics(), torch.empty(n_epochs, n_rows, N_CLASSES)
    orders, test_acc, noisy_val_acc = [], [], []
    training = watching = 0.0
    for epoch in range(n_epochs):
        network.train()
        orders.append(torch.randperm(n_rows))
        for rows in orders[-1].split(BATCH_SIZE):
            started = time.process_time()
            logits, labels = network(images[rows]), given[rows]
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            trained = time.process_time()
            dynamics.update(rows, logits, labels)
            training, watching = training + trained - started, watching + time.process_time() - trained
            recorded[epoch, rows] = logits.detach()
        started = time.process_time()
        dynamics.end_epoch()
        stop_epoch = dynamics.stop_epoch
        watching += time.process_time() - started
        schedule.step()
        test_acc.append(accuracy(network, images[test], true[test]))
        noisy_val_acc.append(accuracy(network, images[val], given[val]))
        print(f"{key}, epoch {epoch + 1}: test accuracy {test_acc[-1]:.3f}, stop {stop_epoch}", flush=True)
    arrays = {"noise": key, "logits": recorded.half(), "given": given[:n_rows], "true": true[:n_rows]}
    arrays |= {"orders": torch.stack(orders), "batch_size": BATCH_SIZE}
    arrays |= {"test_acc": test_acc, "held_out_test_acc": test_acc, "noisy_val_acc": noisy_val_acc}
    arrays |= {"training_seconds": training, "watching_seconds": watching}
    return {name: np.asarray(values)[None] for name, values in arrays.items()}


def rank_by_rivals(key: str, n_rows: int) -> None:
    """The audit and cleanlab on the same images and labels. As the network, they get nothing that is pretrained."""
    from audit_cleanlab import measure, with_audit, with_cleanlab  # which needs the extra `bench`

    pixels, true, index = (each[:n_rows] for each in read_images(data_access()))
    components = PCA(N_COMPONENTS, svd_solver="randomized", random_state=0)
    table = pd.DataFrame(components.fit_transform(pixels.reshape(n_rows, -1) / np.float32(255))).add_prefix("x")
    condition = Condition(key, "real", table, read_human_labels(data_access(), key, index, true), true)
    for name, method in {"cleanlab logistic": partial(with_cleanlab, "logistic"), "audit": with_audit}.items():
        print(key, name, measure(method, condition, 0), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--labels", nargs="+", default=["worse_label", "clean_label"])
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--rivals", action="store_true", help="only rank by the audit and by cleanlab")
    options = parser.parse_args()
    (folder := options.folder / "stopping" / "cifar10n").mkdir(parents=True, exist_ok=True)
    for key in options.labels:
        if options.rivals:
            rank_by_rivals(key, options.rows)
        else:
            np.savez(folder / f"{key}.npz", **record(key, options.rows, options.epochs))
