"""Works out what the numbers in a detections file mean, since tools count images and classes and write boxes unalike.

The file's own format is assumed unless the labels clearly show another known convention. Poor detections fit no
convention, so they are scored as written.
"""
