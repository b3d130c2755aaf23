import pytest

from multiscaledet import InputError, load_config


@pytest.mark.parametrize(
    "text", ["données", "set (1)", "~/x", "a=b", "2024", "true", "[x]", "${HOME}", r"C:\data", "a, b"]
)
def test_a_path_stays_text(text):
    assert load_config("custom.py", [f"data.root={text}"]).data.root == text


@pytest.mark.parametrize("text", ["", '""', "''"])
def test_no_initial_weights(text):
    assert load_config("custom.py", [f"train.init_checkpoint={text}"]).train.init_checkpoint == ""


@pytest.mark.parametrize(
    ("size", "least", "most"), [("[400,400]", [380, 300], [640, 450]), ("[200,800]", [190, 600], [320, 900])]
)
def test_multi_scale_sizes_follow_the_image_size(size, least, most):
    cfg = load_config("improved_faster_rcnn/table5/ours.py", [f"data.size={size}"])
    assert [cfg.augmentation.size, cfg.augmentation.max_size] == [least, most]
    assert [cfg.test.sizes[0], cfg.test.sizes[-1]] == [least, most]


def test_multi_scale_training_can_be_turned_off():
    assert load_config("improved_faster_rcnn/voc.py", ["augmentation.max_size=null"]).augmentation.max_size is None


def test_values_and_links():
    cfg = load_config(
        "improved_faster_rcnn/voc.py", ["optimizer.lr=1e-3", "trunk=resnet18", "model.roi_heads.ohem_pool=9"]
    )
    assert (cfg.optimizer.lr, cfg.model.roi_heads.ohem_pool) == (0.001, 9)
    assert cfg.model.backbone.name == cfg.model.roi_heads.trunk == cfg.trunk == "resnet18"


@pytest.mark.parametrize(
    ("config", "overrides", "lengths"),
    [
        ("custom.py", ["train.max_iter=5"], (None, 5, None)),
        ("quickstart.py", ["train.epochs=2"], (2, None, None)),
        ("custom.py", ["train.max_minutes=0.5", "train.max_iter=5"], (None, 5, 0.5)),
    ],
)
def test_a_length_replaces_the_configs_own(config, overrides, lengths):
    train = load_config(config, overrides).train
    assert (train.epochs, train.max_iter, train.max_minutes) == lengths


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("train.epoch=3", "did you mean train.epochs"),
        ("batch_size=3", "did you mean train.batch_size"),
        ("train.epochs", "key=value"),
        ("train.epochs=many", "must be a number"),
        ("train.max_iter=2.5", "whole number"),
        ("train.epochs=soon", "above 0"),
        ("train.batch_size=0", "1 or more"),
        ("train.precision=fp8", "one of auto"),
        ("data.size=512", "a list"),
        ("data.size=[1,", "cannot read"),
        ("train.max_minutes=null", "needs a length"),
    ],
)
def test_bad_overrides(override, cause):
    with pytest.raises(InputError, match=cause):
        load_config("custom.py", [override])


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such config"), ("x = (", "SyntaxError"), ("train = {}", "has no")]
)
def test_bad_files(tmp_path, content, cause):
    if content:
        (tmp_path / "mine.py").write_text(content)
    with pytest.raises(InputError, match=f"mine.py.*{cause}"):
        load_config(tmp_path / "mine.py")
