import pytest

from multiscaledet.inference.runtimes import require_packages

require_packages()  # turns off the libraries' usage reports before a test imports one


@pytest.fixture(scope="session")
def traces():
    return {}


@pytest.fixture
def reused_traces(traces, monkeypatch):
    """Tracing is slow, so the tests trace each model once for each shape of input."""
    from multiscaledet.export import exporting

    trace = exporting._traced

    def cached(model, metadata):
        thresholds = [getattr(module, "score_threshold", None) for module in model.modules()]
        key = repr((model, thresholds, model.nms, metadata.input_shape, metadata.test))
        if key not in traces:
            traces[key] = trace(model, metadata)
        return traces[key]

    monkeypatch.setattr(exporting, "_traced", cached)
