"""Series in time: from the rows of a long table to the windows that a forecasting graph takes."""
