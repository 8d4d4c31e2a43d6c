"""Finding the layout of delimited text, and splitting it into cells."""
