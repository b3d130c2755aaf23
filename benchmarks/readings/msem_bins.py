"""MSEM pools into 1, 4 and 16 bins, the text's fixed-size vectors, and enlarges them by nearest neighbour."""

from benchmarks.readings._parts import BinnedMSEM

from .msem_after_sum import augmentation, data, model, optimizer, schedule, test, train

model.neck._target_ = BinnedMSEM
