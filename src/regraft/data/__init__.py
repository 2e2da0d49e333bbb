"""From a source of labelled pictures to a Catalog and its Pixels."""
