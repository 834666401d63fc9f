"""Batches of pictures from torch's DataLoader, with workers that persist between epochs."""

import cv2
import numpy as np
from torch.utils.data import DataLoader, Dataset

from tools.benchmark.programs.job import job
from tools.benchmark.programs.loading import in_batches, load, paths, time_epochs


class Pictures(Dataset):
    def __init__(self):
        self.paths, self.side = paths(), job().side

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return load(self.paths[index], self.side)


if __name__ == "__main__":
    cv2.setNumThreads(1)  # as in flowdet's workers
    loader = DataLoader(
        Pictures(),
        batch_size=job().batch if job().whole else None,
        num_workers=job().workers,
        persistent_workers=True,
        prefetch_factor=job().prefetch,
    )
    size = job().batch

    def epoch():
        arrays = (tensor.numpy() for tensor in loader)
        return arrays if job().whole else map(np.stack, in_batches(arrays, size))

    time_epochs(epoch)
