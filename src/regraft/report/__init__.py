"""Pages and figures. Heat maps come in as arrays, so that nothing here needs torch."""
