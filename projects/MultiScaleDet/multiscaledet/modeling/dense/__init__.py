"""One-stage detectors: MFSMNet and its ATSS baseline."""
