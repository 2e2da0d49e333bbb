"""Finding the images that show one thing, so that no split or fold separates them."""
