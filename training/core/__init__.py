"""The trainers' contract, the rows that they learn from, and splits."""
