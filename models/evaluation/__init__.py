"""What is measured of a version before it is published, whether it was trained or imported."""
