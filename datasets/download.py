"""python datasets/download.py voc2007 voc2012 coco2017"""

from pathlib import Path

from multiscaledet.data.download import main

if __name__ == "__main__":
    main(Path(__file__).parent)
