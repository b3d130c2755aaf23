"""The recommended detector: a dense head and DETR's queries, which compete for each object."""
