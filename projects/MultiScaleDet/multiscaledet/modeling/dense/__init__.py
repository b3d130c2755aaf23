"""One-stage detectors: MFSMNet, its ATSS baseline, and those that the papers compare with."""
