"""From a source of labelled images to a Catalog and its Pixels."""
