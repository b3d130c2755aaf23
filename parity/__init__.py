"""Our detectors against independent implementations, with the same weights and images. Run `make parity`."""
