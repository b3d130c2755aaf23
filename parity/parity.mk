MMDET := .cache/mmdet

.PHONY: parity

$(MMDET)/.ready: parity/environment.yml | $(INSTALLER)/.ready
	$(UV) run --quiet --no-project parity/create_env.py parity/environment.yml $(MMDET)
	touch $@

# COCO is a folder with annotations/instances_train2017.json and train2017/; a few images are enough.
COCO ?= $(firstword $(wildcard ../shared/data/coco100) datasets/coco)
PARITY_FILES := .cache/parity

parity: env $(MMDET)/.ready
	$(BIN)/python -m parity.inputs $(COCO) $(PARITY_FILES)
	$(MMDET)/bin/python -m parity.run_mmdetection $(COCO) $(PARITY_FILES)
	$(BIN)/python -m parity.check $(COCO) $(PARITY_FILES)
	rm -r $(PARITY_FILES)
