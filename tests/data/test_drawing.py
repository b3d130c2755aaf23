import numpy as np
import pytest

from multiscaledet.data.drawing import class_colour, draw_boxes, draw_detections

WHITE = (255, 255, 255)


def label_pixels(box, text="platelet", shape=(200, 300)):
    """The smallest part of a drawing that holds all the dark ink of a label."""
    drawn = draw_boxes(np.full((*shape, 3), 255, np.uint8), [box], [WHITE], [text], text_size=16)
    rows, columns = np.nonzero(drawn[..., 0] < 255)
    return drawn[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


@pytest.mark.parametrize("box", [(0, 0, 9, 9), (290, 0, 300, 9), (290, 195, 300, 200), (-50, -50, 900, 900)])
def test_a_label_at_an_edge_is_drawn_whole(box):
    assert np.array_equal(label_pixels(box), label_pixels((100, 100, 150, 150)))


def test_a_label_wider_than_the_image_is_shrunk():
    assert 30 < label_pixels((0, 0, 9, 9), "a very long class name", (40, 40)).shape[1] <= 40


@pytest.mark.parametrize("scores", [(0.9, 0.2), (0.2, 0.9)])
def test_the_highest_score_is_on_top(scores):
    image, box, best = np.zeros((100, 200, 3), np.uint8), (20, 40, 150, 90), int(np.argmax(scores))
    both = draw_detections(image, [box, box], [0, 1], ["a", "b"], scores)
    alone = draw_detections(image, [box], [best], ["a", "b"], [0.9])
    assert (both == alone)[:40].all() and tuple(both[70, 150]) == class_colour(best) and not image.any()


@pytest.mark.parametrize("pair", ["猫犬", "鼹龘", "ねこ", "고양", "γλ", "жд", "ườ", "قط", "חת"])
def test_letters_of_other_scripts_are_drawn_without_system_fonts(pair, monkeypatch):
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    first, second, unknown = (label_pixels((50, 50, 90, 90), text) for text in (*pair, "?"))
    assert not np.array_equal(first, second) and not np.array_equal(first, unknown)
